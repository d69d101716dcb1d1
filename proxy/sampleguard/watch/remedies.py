"""What to do about a finding. That depends on the server, the device and what was seen."""

import shlex
from collections.abc import Mapping

from sampleguard.backends import Backend
from sampleguard.watch.findings import Finding, Symptom

_USUAL: Mapping[str, str] = {
    "frozen": (
        "The server does not sample, or uses one seed for every request. Check that sampling is "
        "on in its settings, and report this to its maintainers with `sampleguard doctor`'s table."
    ),
    "seed_ignored": (
        "The server does not honour seeds. `reproducible: pinned` in the model's policy makes a "
        "seed repeat all the same."
    ),
    "greedy_drift": (
        "Batching or a prompt cache changes the arithmetic. Set `reproducible: exclusive` or "
        "`reproducible: pinned` in the model's policy."
    ),
    "model_unloaded": "Load the model again.",
    "stalled": "Restart the server. If it is only slow, raise --timeout.",
}
_UNSEEDED = (
    "These requests reached the server without a seed. Run sampleguard without --observe, or set "
    "`random_seed: true` in the model's policy. "
)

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


def remedy(backend: Backend, model: str, finding: Finding) -> str:
    if finding.symptom:
        text = f"{_FIRST_STEP[finding.symptom]} {_for_device(backend, model, finding.symptom)}"
    else:
        text = backend.remedies.get(finding.kind) or _USUAL[finding.kind]
    return ("" if finding.seeded else _UNSEEDED) + text.replace("{model}", shlex.quote(model))


def _for_device(backend: Backend, model: str, symptom: Symptom) -> str:
    loaded = backend.listing(model)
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
