"""The remedy for `degenerate`, which depends on what was seen and on the model's device."""

from typing import Literal, TypeAlias

from sampleguard.backends.base import Backend
from sampleguard.backends.snapshot import Model

Symptom: TypeAlias = Literal["noise", "first_token", "long_prompts"]

_FIRST_STEP: dict[Symptom, str] = {
    "noise": "The logits are probably NaN or all equal.",
    "first_token": (
        "The model ends its turn at once. Check its chat template and end tokens. If it answered "
        "earlier, restart the server, as its cache may be corrupt."
    ),
    "long_prompts": (
        "Keep prompts below the length at which it fails. Try the server with no prompt cache and "
        "an unquantised KV cache, and check the context length that the model was loaded with."
    ),
}
_RAISE_PRECISION = "Run the model at a higher precision."
_OTHER_CAUSES = "update the server and the driver, then try another conversion of the model."


def remedy(backend: Backend, model: str, symptom: Symptom) -> str:
    loaded = backend.listing(model)
    return f"{_FIRST_STEP[symptom]} {_for_device(backend, loaded, symptom)}"


def _for_device(backend: Backend, loaded: Model, symptom: Symptom) -> str:
    device, precision = loaded.device, loaded.precision
    compare = f"Try the same files on the CPU. If they work there, {_OTHER_CAUSES}"
    if "NPU" in device:
        return f"On an NPU, use a conversion that was made for it. {compare}"
    if device == "CPU":
        return "It runs on the CPU, so check the model's files: download or convert them again."
    if "GPU" in device and precision not in ("", "f16"):
        return f"It already runs at {precision}, so precision is an unlikely cause. {compare}"
    if symptom == "first_token":
        return compare if device else f"If that does not help, {_OTHER_CAUSES}"
    how = backend.remedies.get("degenerate", _RAISE_PRECISION)
    return f"On a GPU, overflow at f16 is one cause. {how} If that does not help, {_OTHER_CAUSES}"
