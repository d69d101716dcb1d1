"""An export's language model, on the CPU at full precision."""

from collections import deque
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import openvino

Array: TypeAlias = np.ndarray[Any, Any]

# The CPU's own defaults are bf16, an 8-bit cache and dynamic quantization.
_EXACT = {
    "INFERENCE_PRECISION_HINT": "f32",
    "KV_CACHE_PRECISION": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
}
# In a vision model's folder, other models make these inputs from the tokens.
_MADE_BY = {
    "inputs_embeds": "openvino_text_embeddings_model.xml",
    "per_layer_inputs": "openvino_text_embeddings_per_layer_model.xml",
}
_PLAIN_INPUTS = {"input_ids", "attention_mask", "position_ids", "token_type_ids", "beam_idx"}
_PIECE = 128
"""The logits take up to 1 MB for each position that is fed."""


class UnknownInput(Exception):
    pass


class Model:
    def __init__(self, folder: Path) -> None:
        core, vision = openvino.Core(), folder / "openvino_language_model.xml"
        model = core.read_model(vision if vision.exists() else folder / "openvino_model.xml")
        self._inputs = {each.get_any_name(): each.get_partial_shape() for each in model.inputs}
        if unknown := self._inputs.keys() - _PLAIN_INPUTS - _MADE_BY.keys():
            raise UnknownInput(min(unknown))
        self._makers = {
            name: core.compile_model(folder / file, "CPU", _EXACT)
            for name, file in _MADE_BY.items()
            if name in self._inputs
        }
        self._request = core.compile_model(model, "CPU", _EXACT).create_infer_request()
        # Layers with a convolution may take any input of several tokens for a prompt's start.
        self._takes_pieces = not any("conv" in each.name for each in self._request.query_state())
        self._length = 0

    def start(self, tokens: list[int], kept: int = 1) -> deque[Array]:
        """Begins a new text. Returns the logits that follow each of its last `kept` tokens."""
        self._request.reset_state()
        self._length, piece = 0, _PIECE if self._takes_pieces else len(tokens)
        logits = deque[Array](maxlen=kept)
        for at in range(0, len(tokens), piece):
            logits.extend(self.feed(tokens[at : at + piece])[-kept:])
        return logits

    def feed(self, tokens: list[int]) -> Array:
        ids, start = np.array([tokens], np.int64), self._length
        self._length += len(tokens)
        positions = np.arange(start, self._length, dtype=np.int64)[None]
        shape = self._inputs.get("position_ids", ())
        if len(shape) == 3:  # A row for each of an image's axes.
            positions = np.stack([positions] * (shape[0].get_length() if shape[0].is_static else 3))
        values = {name: maker(ids)[0] for name, maker in self._makers.items()} | {
            "input_ids": ids,
            "attention_mask": np.ones((1, self._length), np.int64),
            "position_ids": positions,
            "token_type_ids": np.zeros_like(ids),
            "beam_idx": np.zeros(1, np.int32),
        }
        return np.asarray(self._request.infer({it: values[it] for it in self._inputs})["logits"][0])
