"""Holds the server's text against the model's own weights, which `reference/` runs.

A token's *margin* is how far its logit lies below the reference's first choice. A sound device
differs only at near ties, so the share of large margins in greedy text shows a fault. The same
logits give the likelihood of sampled text under any settings.
"""

import random
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from sampleguard.checks import recall
from sampleguard.checks.export import NO_FOLDER
from sampleguard.checks.subject import Decided, Result, Subject, Verdict, chat, fresh_seeds
from sampleguard.child import ChildFailed, ask_child
from sampleguard.codec import Json
from sampleguard.models.chat_template import TemplateError
from sampleguard.models.export import is_export
from sampleguard.sampling.conversation.rendering import prompt_for
from sampleguard.watch.findings import Finding

_LARGE_MARGIN = 0.25
_SOUND, _BROKEN, _PLAINLY_BROKEN = 0.01, 0.02, 0.04
"""Shares of large margins. Between the first and the last, more tokens are taken."""
_ROUNDS, _TOKENS, _SAMPLED_TOKENS, _LONG_PROMPT = 3, 512, 1000, 1100
_NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0}
_TASKS = (
    *("Write a story about {}.", "Tell me ten facts about {}.", "Write a poem about {}."),
    *("Describe {} to a child.", "Write a short essay on {}.", "Write a dialogue about {}."),
    *("Write a letter to a friend about {}.", "Write a news report about {}."),
)


async def reference(subject: Subject) -> Result:
    folder = _folder(subject, subject.other_export or subject.request.profile.folder)
    fields, margins = {"temperature": 0, "repetition_penalty": 1} | _NO_PENALTIES, []
    for _ in range(_ROUNDS):
        replies = await _write(subject, fields, _TOKENS, long=True)
        margins += (await _read(subject, folder, replies))["margins"]
        share = sum(each > _LARGE_MARGIN for each in margins) / len(margins)
        if subject.other_export or not _SOUND <= share < _PLAINLY_BROKEN:
            break
    agreement = round(margins.count(0) / len(margins), 4)
    measured = {"agreement": agreement, "worse": round(share, 4), "positions": len(margins)}
    if subject.other_export:
        same = f"the first choice of {folder.name} at {agreement:.1%} of {len(margins)} positions"
        return Result("inconclusive", f"no verdict: the server made {same}", measured=measured)
    evidence = (
        f"the server chose a clearly worse token than its weights do at {share:.1%} of "
        f"{len(margins)} positions; a sound one stays under {_SOUND:.0%}"
    )
    if share < _BROKEN:
        return Result("works" if share < _SOUND else "inconclusive", evidence, measured=measured)
    finding = Finding("miscomputed", "confirmed", f"{evidence.capitalize()}.")
    return Result("broken", evidence, finding, measured)


async def sampler(subject: Subject) -> Result:
    if not subject.works("reference"):
        return Result("inconclusive", "it is judged only once `reference` works")
    fields: Json = {"min_p": 0} | _NO_PENALTIES
    planned = subject.plan(fields).sampling
    if planned.greedy or "temperature" not in planned.values:
        fields["temperature"] = 0.7
    planned = subject.plan(fields).sampling
    one_text = planned.greedy or planned.values.get("top_p", 1) < 0.5
    if one_text or any(planned.values.get(name) for name in ("min_p", *_NO_PENALTIES)):
        return Result("inconclusive", "the policy sets a value that cannot be measured")
    asked = {name: planned.values[name] for name in _SUPPORTED if name in planned.values}
    figures, wrong = await _measure(subject, fields, asked)
    evidence, measured = _in_words(figures, asked, wrong), figures | {"asked": asked}
    if not subject.bare:
        measured["unsent"], _ = await _measure(subject, {}, {})
        evidence += f". With no value sent: {_in_words(measured['unsent'], {}, [])}"
    if wrong:
        frozen = Finding("frozen", "confirmed", evidence) if figures["temperature"] == 0 else None
        return Result("broken", evidence, frozen, measured)
    verdict: Verdict = "inconclusive" if figures["temperature"] is None else "works"
    return Result(verdict, evidence, measured=measured)


# For each setting, whether a range of plausible values is narrow enough to give a figure.
_SUPPORTED: dict[str, Callable[[float, float], bool]] = {
    "temperature": lambda low, high: high <= max(low * 1.35, 0.1),
    "top_k": lambda low, high: high <= min(low * 2.5, 100),
    "top_p": lambda low, high: high - low <= 0.11,
    "repetition_penalty": lambda low, high: high - low <= 0.11,
}


async def _measure(subject: Subject, fields: Json, asked: Json) -> tuple[Json, list[str]]:
    """Each setting's figure, or None, and those that are far from the value that was asked for."""
    folder = _folder(subject, subject.request.profile.folder)
    replies = await _write(subject, fields, _SAMPLED_TOKENS, long=False)
    fit = (await _read(subject, folder, replies, asked=asked))["fit"]
    figures = {
        name: round(fit[name]["value"], 2) if is_narrow(*fit[name]["range"]) else None
        for name, is_narrow in _SUPPORTED.items()
    }
    if fit["temperature"]["value"] < 0.1 or fit["top_k"]["value"] == 1:  # These give the same text.
        wrong = ["temperature"] if asked.get("temperature", 0) > 0.25 else []
        return dict.fromkeys(figures) | {"temperature": 0}, wrong
    # Rounding on the device blurs the temperature a little, however large the sample.
    near = abs(fit["temperature"]["value"] / asked.get("temperature", 1) - 1) < 0.2
    return figures, [it for it in fit if fit[it]["refutes"] and not (it == "temperature" and near)]


def _in_words(figures: Json, asked: Json, wrong: list[str]) -> str:
    parts = []
    for name, figure in figures.items():
        if name in asked:
            unknown = "which the sample rules out" if name in wrong else "no figure in the sample"
            found = unknown if figure is None else f"measured {figure:g}"
            parts.append(f"asked for {name} {asked[name]:g}, {found}")
        elif figure is not None and (name == "temperature" or figure != 1):
            parts.append(f"{name} {figure:g}{', which was not sent' * bool(asked)}")
    return "; ".join(parts) or "too few tokens to tell"


def _folder(subject: Subject, folder: Path | None) -> Path:
    """Ends the check before anything is generated, if the reference could not read it."""
    import psutil

    if not (folder and is_export(folder) and is_export(subject.request.profile.folder)):
        raise Decided("inconclusive", NO_FOLDER)
    if not find_spec("openvino"):
        raise Decided("inconclusive", "it needs OpenVINO: pip install '.[reference]'")
    if not (subject.request.profile.template and (folder / "tokenizer.json").exists()):
        raise Decided("inconclusive", f"it needs a chat template and tokenizer.json in {folder}")
    # Compiling copies the weights, and the cache and the logits come on top.
    needed = 2 * sum(each.stat().st_size for each in folder.glob("*.bin")) + (1 << 30)
    if (free := psutil.virtual_memory().available) < needed:
        lack = f"it needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} are free"
        raise Decided("inconclusive", lack)
    return folder


async def _write(subject: Subject, fields: Json, tokens: int, *, long: bool) -> list[Json]:
    """Has the server answer fresh prompts, until it has written about this many tokens."""
    request, replies, limit = subject.request, list[Json](), 64 if long else 100
    template, vision = request.profile.template, request.profile.sees_images
    assert template
    subject.say(f"  the server writes {tokens} tokens")
    for task, seed in zip(random.sample(_TASKS, len(_TASKS)) * 3, fresh_seeds(24), strict=True):
        question = task.format("the {} and the {}".format(*random.sample(recall.WORDS, 2)))
        if long and not replies:  # The question goes first, so that it must be read from afar.
            filler = recall.filler(min(_LONG_PROMPT, (recall.room_of(request) or 1 << 20) // 2))
            question = f"{question} Use these notes.\n\n{filler}"
        asked = fields | chat(question) | {"max_tokens": limit} | ({} if long else {"seed": seed})
        probed, body = await subject.ask(asked), subject.plan(asked).body
        deadline = time.thread_time() + 2
        try:
            prompt = prompt_for(request.backend, template, body, vision=vision, deadline=deadline)
        except TemplateError as error:
            raise Decided("inconclusive", f"the folder's chat template failed: {error}") from None
        opener, thought = request.policy.settings.reasoning.form.opener, probed.reply.reasoning
        stripped = opener if thought and opener not in prompt.rpartition(question)[2] else ""
        written = {"opener": stripped, "text": thought or probed.reply.content}
        replies.append({"prompt": prompt, "prompt_tokens": probed.prompt_tokens} | written)
        if (tokens := tokens - probed.tokens) <= 0:
            break
    return replies


async def _read(subject: Subject, folder: Path, replies: list[Json], **more: Json) -> Json:
    subject.say("  the reference reads them")
    request = {"folder": str(folder), "replies": replies, **more}
    try:
        read = await ask_child("sampleguard.reference", request)
    except ChildFailed as failure:
        raise Decided("inconclusive", f"the reference failed: {failure}") from None
    if "problem" in read or len(read["margins"]) < 100:
        raise Decided("inconclusive", read.get("problem", "the server wrote too little text"))
    return read
