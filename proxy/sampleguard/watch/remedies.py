"""What to do about a finding. That depends on the server, the device and what was seen."""

import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from sampleguard.backends import Backend, cures
from sampleguard.models.model_files import CANNOT_SAMPLE, expanded, how_to_sample
from sampleguard.models.profile import Profile
from sampleguard.settings import RECALL_TOKENS, Settings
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
    "`random_seed: true` in the model's policy."
)

_FIRST_STEP: dict[Symptom, str] = {
    "noise": "The logits are probably NaN or all equal.",
    "first_token": (
        "The model ends its turn at once. Check its chat template and end tokens. If it answered "
        "earlier, restart the server, as its cache may be corrupt."
    ),
    "no_spaces": (
        "The model is right, and its detokenizer drops the spaces. Convert or download its "
        "tokenizer again, with versions of the tools that match the server's."
    ),
    "long_prompts": (
        "Keep prompts below the length at which it fails. Try the server with no prompt cache and "
        "an unquantised KV cache, and check the context length that the model was loaded with."
    ),
}
_RAISE_PRECISION = "Run the model at a higher precision."
_OTHER_CAUSES = "update the server and the driver, then try another conversion of the model."


def remedy(
    settings: Settings, backend: Backend, model: str, profile: Profile | None, finding: Finding
) -> str:
    symptom = finding.symptom
    steps = [] if finding.seeded else [_UNSEEDED]
    reminder = cures.reminder(backend.listing(model).runtime_config)
    if finding.kind == "frozen" and backend.needs_do_sample:
        folder, reload = profile.folder if profile else None, backend.reload_command(model)
        if profile and profile.has_entry and not profile.samples:
            return " ".join([*steps, CANNOT_SAMPLE, _cure(settings, backend, model, finding)])
        if not (profile and folder and profile.samples):
            return " ".join([*steps, how_to_sample(folder, reload)]) + reminder
        steps.append(f"If its files changed since it was loaded, run `{reload}`.{reminder}")
    if symptom:
        steps.append(_FIRST_STEP[symptom])
    if finding.kind == "degenerate":
        steps.append(_for_device(backend, model, symptom or "noise"))
    if finding.kind not in ("degenerate", "miscomputed"):
        usual = backend.remedies.get(finding.kind) or finding.remedy or _USUAL[finding.kind]
        steps.append(usual.replace("{model}", shlex.quote(model)))
    elif symptom != "no_spaces":
        steps.append(_cure(settings, backend, model, finding))
    if finding.kind == "bad_export":
        steps[-1] += reminder
    if finding.kind in ("model_unloaded", "stalled") and backend.load_path:
        steps[-1] += reminder
        if not settings.reload_unloaded:
            steps.append("Without --no-reload-unloaded, the proxy does this.")
    if any("model's policy" in step for step in steps):
        where = (
            settings.policies.absolute() if settings.policies else "a folder given to --policies"
        )
        steps.append(f"Its policy is a .yaml file in {where}, with `match: {json.dumps(model)}`.")
    return " ".join(steps)


def _cure(settings: Settings, backend: Backend, model: str, finding: Finding) -> str:
    installed = Path(sys.executable).with_name("sampleguard")  # Its environment may not be active.
    words = [str(installed) if installed.exists() else "sampleguard", "doctor", "--cure"]
    words += ["--upstream", settings.upstream, "--model", model]
    if settings.backend != "auto":
        words += ["--backend", settings.backend]
    if settings.models:
        words += ["--models", str(expanded(settings.models).absolute())]
    if finding.tokens > RECALL_TOKENS:
        words += ["--recall-tokens", str(finding.tokens)]
    text = f"Run `{shlex.join(words)}`"
    if backend.load_path and not settings.models:
        text += ", adding --models and the path of the server's config file"
    if settings.upstream_key:
        text += ", with the server's key in SAMPLEGUARD_UPSTREAM_KEY"
    does = "lists what to try"
    if backend.load_path:
        does = (
            "loads the model with each known cure in turn, and offers to write the one that works"
        )
    return f"{text}. It {does}."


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
