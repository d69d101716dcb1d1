"""The pipeline, given a request's values as they are. Its faults are OpenVINO GenAI's own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import openvino_genai

from sampleguard.codec import Json
from sampleguard.errors import SetupError
from sampleguard.events import Usage

_RENAMED = {"max_tokens": "max_new_tokens", "seed": "rng_seed"}
_SAMPLERS = ("do_sample", "temperature", "top_p", "top_k", "min_p")
_PENALTIES = ("presence_penalty", "frequency_penalty", "repetition_penalty")


def generation_config(body: Json, base: Any = None) -> Any:
    config = base or openvino_genai.GenerationConfig()
    config.do_sample, config.max_new_tokens, config.top_k = True, 256, 50
    for field in (*_RENAMED, *_SAMPLERS, *_PENALTIES):
        if field in body:
            setattr(config, _RENAMED.get(field, field), body[field])
    config.validate()
    return config


class Engine:
    def __init__(self, model: Path, device: str = "CPU", **properties: Any) -> None:
        if not model.exists():
            raise SetupError(f"there is no model at {model}")
        try:
            self._pipeline = openvino_genai.LLMPipeline(str(model), device, **properties)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise SetupError(f"cannot load {model} on {device}: {cause}") from None
        self._tokenizer = self._pipeline.get_tokenizer()

    def generate(self, body: Json, write: Callable[[str], bool]) -> Usage:
        """Blocks. `write` gets each piece of text, and returns whether to go on."""
        config = generation_config(body, self._pipeline.get_generation_config())
        chat = "messages" in body
        prompt = (
            self._tokenizer.apply_chat_template(body["messages"], True) if chat else body["prompt"]
        )
        inputs = self._tokenizer.encode(prompt, add_special_tokens=not chat)
        status = openvino_genai.StreamingStatus
        streamer = openvino_genai.TextStreamer(
            self._tokenizer, lambda text: status.RUNNING if write(text) else status.CANCEL
        )
        result = self._pipeline.generate(inputs, config, streamer)
        return Usage(inputs.input_ids.shape[1], len(result.tokens[0]))
