"""An OpenArc whose model is right only under some load settings, and samples only by its files."""

import json
from pathlib import Path

from tests.support import models

SDPA, F16 = {"ATTENTION_BACKEND": "SDPA"}, {"KV_CACHE_PRECISION": "f16"}
F32, OWN = {"INFERENCE_PRECISION_HINT": "f32"}, {"CACHE_MODE": "OPTIMIZE_SPEED"}


class Sick:
    def __init__(self, upstream, home, needs, fault=models.miscomputed, samples=True, **entry):
        """`needs` are keys of its runtime_config, or of the load request itself."""
        self.upstream, self.openarc, self.needs, self.fault = (
            upstream,
            upstream.openarc,
            needs,
            fault,
        )
        self.folder, self.config = home / "smol", home / "openarc_config.json"
        self.folder.mkdir()
        (self.folder / "openvino_model.bin").write_text("weights")
        self.generation_config = self.folder / "generation_config.json"
        self.generation_config.write_text(json.dumps({"eos_token_id": 2, "do_sample": samples}))
        self.entry = {"model_name": "smol", "model_path": str(self.folder), "device": "GPU.1"}
        self.entry |= {"runtime_config": OWN} | entry
        self.config.write_text(json.dumps({"models": {"smol": self.entry}}, indent=2))
        upstream.script, upstream.models, self.openarc.needs_files = self._script, ["smol"], True
        self.load()

    def load(self, **changes):
        """As an operator does, or a restart of the server."""
        self.openarc.unload("smol")
        assert self.openarc.operate("/openarc/load", self.entry | changes) == 200
        self.openarc.operations.clear()

    @property
    def loaded(self):
        """The request of the load that is in force."""
        assert self.openarc.loaded == ["smol"]
        return self.openarc.loads["smol"]

    @property
    def loads(self):
        return [body for name, body in self.openarc.operations if name == "load"]

    def doctor(self, *flags):
        return [
            "doctor",
            "--cure",
            "--upstream",
            self.upstream.url,
            "--models",
            self.config,
            *flags,
        ]

    def stick_in_first_trial(self, gate):
        async def fault(body):
            if len(self.loads) == 1:
                await gate.wait()
            return models.miscomputed(body)

        self.fault = fault

    def _script(self, body):
        load = self.openarc.loads["smol"]
        if not json.loads(Path(load["model_path"], "generation_config.json").read_text())[
            "do_sample"
        ]:
            body = body | {"top_k": 1}
        has = load | load.get("runtime_config", {})
        is_cured = all(has.get(key) == value for key, value in self.needs.items())
        return (models.healthy if is_cured else self.fault)(body)
