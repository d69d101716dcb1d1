"""The thinking switch and the effort: read from any field, written to the one that works."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from sampleguard.apis.chat_body import forces_call, template_kwargs
from sampleguard.codec import Json, as_object, as_objects, as_text
from sampleguard.policy.schema import EFFORTS_OFF, Reasoning
from sampleguard.sampling.conversation.fitting import instruct
from sampleguard.sampling.conversation.repairs import text_of
from sampleguard.sampling.draft import Draft
from sampleguard.sampling.fields import boolean, wrong_type

_LEVELS: tuple[str, ...] = ("minimal", "low", "medium", "high", "xhigh", "max", "ultra")
_TYPES = {"enabled": True, "adaptive": True, "disabled": False, "between_tools": False}
_SLASH = re.compile(r"(?<!\S)/(no_?think|think)(?![\w/])")
_DETAILED = re.compile(r"detailed thinking (on|off)")
_INSTRUCTIONS = {
    "slash": {True: "/think", False: "/no_think"},
    "system_prompt": {True: "detailed thinking on", False: "detailed thinking off"},
}
_KWARGS = "chat_template_kwargs"


class ThinkingOption(Struct, frozen=True):
    """What one field of the request asks for."""

    field: str
    on: bool
    effort: str | None = None


class Mode(Struct, frozen=True):
    thinks: bool | None
    """None for a model of which nothing is known."""
    prefilled: bool = False
    switch: bool | None = None
    """Whether the request turns thinking on or off. None if it does neither."""
    added: str = ""
    """The switch, if it was sent only so that the server's own default cannot differ."""


def settle(draft: Draft, *, off: bool = False) -> Mode:
    """Decide whether the model will think, and write the switch. `off` overrules the caller."""
    reasoning, body = draft.policy.settings.reasoning, draft.body
    options = [ThinkingOption("", False)] if off else _options(body)
    effort = next((option.effort for option in options if option.effort), None)
    added = ""
    when, on = reasoning.thinks, options[0].on if options else reasoning.default

    if when in ("never", "always"):
        thinks: bool | None = when == "always"
        draft.ignored += [each.field for each in options if each.field and each.on != thinks]
        if when == "never" and on and draft.backend.effort_field == "top":
            _drop_top_level(draft)
        elif when == "always" and (effort or on is False):
            effort = effort or _LEVELS[0]
            _write_effort(draft, reasoning, effort)
    else:
        in_text = None if off else _switch_in_text(body, reasoning)
        if on is not None:
            on = _write_switch(draft, reasoning, on, effort, in_text, options)
        else:
            on = _unasked(draft, reasoning)
            if when and in_text is None and _can_set(draft, reasoning):
                added, value = reasoning.switch, when == "by_default" if on is None else on
                draft.put_inside(_KWARGS, added, value, "thinking")
        if in_text is not None and on is not False:
            on = in_text
        thinks = when == "by_default" if on is None else on
        if when is None:
            thinks = None

    _fit_own_effort(draft, reasoning, effort, on=True if when == "always" else on)
    _fit_output_effort(draft, reasoning)

    last = as_object((body.get("messages") or [None])[-1]).get("role")
    prefilled = last == "tool" if reasoning.prefilled == "after_tool" else reasoning.prefilled
    continued = last == "assistant" and body.get("continue_final_message")
    return Mode(thinks, bool(thinks and prefilled and not continued), on, added)


def _can_set(draft: Draft, reasoning: Reasoning) -> bool:
    """A server that always splits cannot disagree, and its operator's default is left alone."""
    reads = _KWARGS not in draft.ignored_fields and not draft.backend.splits_reasoning
    return reads and reasoning.switch in ("enable_thinking", "thinking")


def _unasked(draft: Draft, reasoning: Reasoning) -> bool | None:
    """The mode that the server picks. None if it leaves that to the chat template."""
    profile, backend = draft.profile, draft.backend
    operators = profile.template_kwargs.get(reasoning.switch)
    if isinstance(operators, bool) and not forces_call(draft.body):
        return operators
    # Unless it says that it can switch this model, a server sets only the usual variable.
    switches = profile.can_think
    if not (reasoning.switch == "enable_thinking" if switches is None else switches):
        return None
    model = backend.own_name(as_text(draft.body.get("model")))
    lineage = [profile.architecture] if profile.architecture else draft.policy.layers
    return backend.thinks_unasked(draft.body, model, lineage)


def _options(body: Json) -> list[ThinkingOption]:
    """One option for each thinking field that the caller set, in order of precedence."""
    options = []
    for field, outer, key, read in _SWITCH_FIELDS:
        holder = body.get(outer) if outer else body
        given = holder.get(key) if type(holder) is dict else None
        if given is not None and (option := read(field, given)):
            options.append(option)
    return options


def _switch(field: str, value: Any) -> ThinkingOption:
    if isinstance(value, dict):
        return ThinkingOption(field, _TYPES.get(as_text(value.get("type")), True))
    if value in _LEVELS:
        return ThinkingOption(field, True, value)
    return ThinkingOption(field, boolean(field, value))


def _budget(field: str, value: Any) -> ThinkingOption | None:
    return ThinkingOption(field, False) if value == 0 else None


def _effort(field: str, value: Any) -> ThinkingOption | None:
    if not isinstance(value, str):
        raise wrong_type(field, "a string")
    if (level := value.lower()) in EFFORTS_OFF:
        return ThinkingOption(field, False)
    return ThinkingOption(field, True, level if level in _LEVELS else "medium") if level else None


# Each row is (dotted name, enclosing object or "", key, parser).
_SWITCH_FIELDS = tuple(
    (field, *field.rpartition(".")[::2], read)
    for field, read in (
        (f"{_KWARGS}.enable_thinking", _switch),
        (f"{_KWARGS}.thinking", _switch),
        ("enable_thinking", _switch),
        ("thinking", _switch),
        ("think", _switch),
        ("reasoning.enabled", _switch),
        (f"{_KWARGS}.thinking_budget", _budget),
        (f"{_KWARGS}.reasoning_effort", _effort),
        ("reasoning_effort", _effort),
        ("reasoning.effort", _effort),
    )
)


def _switch_in_text(body: Json, reasoning: Reasoning) -> bool | None:
    """The last switch written in the conversation itself, for a model that honours one."""
    if reasoning.switch == "system_prompt":
        pattern, roles = _DETAILED, ["system"]
    elif reasoning.slash or reasoning.switch == "slash":
        pattern, roles = _SLASH, ["system"] if reasoning.slash == "system" else ["system", "user"]
    else:
        return None
    for message in reversed(as_objects(body.get("messages"))):
        text = text_of(message) if message.get("role") in roles else ""
        if "think" in text and (found := pattern.findall(text)):
            return found[-1] in ("think", "on")
    return None


def _write_switch(
    draft: Draft,
    reasoning: Reasoning,
    on: bool,
    effort: str | None,
    in_text: bool | None,
    options: list[ThinkingOption],
) -> bool | None:
    """Returns what the server was told: None if this route has no way to tell it."""
    switch = reasoning.switch
    if switch in _INSTRUCTIONS:
        if draft.api.system_field:
            return None
        if in_text is None:
            instruct(draft, _INSTRUCTIONS[switch][on], "thinking")
        return on
    if draft.backend.effort_field == "top":
        if on and draft.profile.can_think is False:
            draft.ignored += [option.field for option in options]
            _drop_top_level(draft)
            return None
        _write_top_level(draft, (effort or "medium") if on else "none")
        if template_kwargs(draft.body).keys() <= {"enable_thinking", "thinking"}:
            draft.handled.add(_KWARGS)
        return on

    value: Any = on
    if switch == "reasoning_effort":
        off = next((word for word in reasoning.efforts if word in EFFORTS_OFF), EFFORTS_OFF[0])
        value = _nearest(effort or "high", reasoning.efforts) if on else off
    elif switch == "thinking_budget":
        value = (template_kwargs(draft.body).get(switch) or -1) if on else 0  # -1 is no limit.
    elif on and effort:
        _write_effort(draft, reasoning, effort)
    if reasoning.thinks is None and on and all(option.effort for option in options) and options:
        # An effort alone is no reason to think: some clients send one whatever the model.
        if not draft.backend.reads_effort:
            draft.ignored += [option.field for option in options if "." not in option.field]
        return None
    draft.put_inside(_KWARGS, switch, value, "thinking")
    return on


def _write_effort(draft: Draft, reasoning: Reasoning, effort: str) -> None:
    if not reasoning.efforts:
        return
    level = _nearest(effort, reasoning.efforts)
    if draft.backend.effort_field == "top":
        _write_top_level(draft, level)
        return
    draft.put_inside(_KWARGS, "reasoning_effort", level, "thinking")
    if draft.body.get("reasoning_effort") is not None:  # Some servers hand this to the template.
        draft.put("reasoning_effort", level, "thinking")


def _write_top_level(draft: Draft, effort: str) -> None:
    if draft.api.thinking_field == "thinking":
        given, kind = draft.body.get("thinking"), "disabled" if effort in EFFORTS_OFF else "enabled"
        if not isinstance(given, dict) or (effort in EFFORTS_OFF and given.get("type") != kind):
            draft.put("thinking", {"type": kind}, "thinking", kind)
    elif draft.api.thinking_field == "reasoning" or isinstance(draft.body.get("reasoning"), dict):
        draft.body["reasoning"] = as_object(draft.body.get("reasoning"))
        draft.put_inside("reasoning", "effort", effort, "thinking")
    else:
        draft.put("reasoning_effort", effort, "thinking")


def _drop_top_level(draft: Draft) -> None:
    """A server that reads these refuses them for a model that cannot think."""
    draft.drop("reasoning_effort", "thinking")
    draft.drop("reasoning", "thinking")
    if draft.api.thinking_field == "thinking":
        draft.drop("thinking", "thinking")


def _fit_own_effort(
    draft: Draft, reasoning: Reasoning, effort: str | None, *, on: bool | None
) -> None:
    """Where the server reads `reasoning.effort` too, it must be valid and agree with the switch."""
    taken = draft.backend.own_efforts.get(draft.api.name)
    given = as_object(draft.body.get("reasoning"))
    if not taken or not given.get("effort"):
        return
    if effort and on is not False:
        level = _nearest(_nearest(effort, reasoning.efforts), taken)
        draft.put_inside("reasoning", "effort", level, "thinking")
    elif not on and "none" in taken and "none" in (reasoning.efforts or taken):
        draft.put_inside("reasoning", "effort", "none", "thinking")
    elif rest := {key: value for key, value in given.items() if key != "effort"}:
        draft.body["reasoning"] = rest
        draft.note("reasoning.effort", "removed", "thinking")
    else:
        draft.drop("reasoning", "thinking")


def _fit_output_effort(draft: Draft, reasoning: Reasoning) -> None:
    """Servers hand this effort to the template, which may refuse a level that it lacks."""
    given = as_object(draft.body.get("output_config")).get("effort")
    taken = [level for level in reasoning.efforts if level != "minimal"]  # The API lacks that.
    if given in _LEVELS and taken:
        draft.put_inside("output_config", "effort", _nearest(given, taken), "thinking")


def _nearest(effort: str, efforts: Sequence[str]) -> str:
    """The closest of these efforts; of two that are as close, the higher."""
    taken = [level for level in reversed(_LEVELS) if level in efforts]
    wanted = _LEVELS.index(effort)
    return min(taken, key=lambda level: abs(_LEVELS.index(level) - wanted), default=effort)
