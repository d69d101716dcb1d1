"""What a chat template does, found by rendering small conversations and comparing the prompts."""

import contextlib
import json
import re
import time
from dataclasses import dataclass
from typing import Any, get_args
from weakref import WeakKeyDictionary

from cachetools import cached

from sampleguard.codec import Json
from sampleguard.models.chat_template import ChatTemplate, TemplateError
from sampleguard.policy.schema import EFFORTS_OFF, Effort, ReasoningKey, Template
from sampleguard.reply.calls.cursor import Cursor, Found, NoCall, Unfinished
from sampleguard.reply.calls.formats import CALL_FORMATS, is_tag
from sampleguard.reply.formats import FORMATS

_SECONDS = 5
_QUESTION, _RESULT, _THOUGHT, _NAME = "Which-tide?", "High-at-noon.", "Look-it-up.", "tide_table"
_USER = {"role": "user", "content": _QUESTION}
_SYSTEM = {"role": "system", "content": "Be brief."}
_ANSWER = {"role": "assistant", "content": "High."}
_SCHEMA = {"type": "object", "properties": {"port": {"type": "string", "description": "A port"}}}
_TOOLS = [
    {"type": "function", "function": {"name": _NAME, "description": "Tides", "parameters": _SCHEMA}}
]
_SWITCHES: tuple[tuple[str, Any, Any], ...] = (
    ("enable_thinking", True, False),
    ("thinking", True, False),
    ("thinking_budget", -1, 0),
    *(("reasoning_effort", "high", off) for off in EFFORTS_OFF),
)


@dataclass(frozen=True)
class Needs:
    rules: Template
    reasoning_keys: tuple[str, ...]
    """The keys under which it reads a past turn's reasoning."""
    drops_tools: bool = False
    drops_calls: bool = False
    """It shows tools and their results, but not the model's own past calls."""


class _Probe:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._deadline = time.thread_time() + _SECONDS

    def __call__(self, *messages: Json, **variables: Any) -> str:
        """The prompt, which is empty if the template raises."""
        try:
            return self._template.render({"messages": list(messages), **variables}, self._deadline)
        except TemplateError:
            return ""


def facts_of(template: ChatTemplate) -> Json:
    """The policy keys that the template settles."""
    rules = needs_of(template).rules.model_dump(exclude_defaults=True)
    render = _Probe(template)
    return {"reasoning": _reasoning(render), "template": rules, "tool_calls": _call_format(render)}


def _call_format(render: _Probe) -> str | None:
    """The first whose reader gets a sample call back. It is `other` if none does."""
    sample = {"port": "Hull"}
    for arguments in (sample, json.dumps(sample)):
        prompt = render(*_tool_turn("call00001", arguments=arguments), tools=_TOOLS)
        written = prompt.rpartition(_QUESTION)[2].partition(_RESULT)[0]
        if "Hull" not in written:
            continue
        tries = [(name, True) for name in CALL_FORMATS]
        answered = render(_USER, _ANSWER, tools=_TOOLS).rpartition(_QUESTION)[2]
        if written.partition("{")[0].strip() == answered.partition("High.")[0].strip():
            tries.append(("llama3", False))  # With no tag, several formats are like Llama's.
        wanted = [(_NAME, sample)]
        return next((n for n, tag in tries if _reads(n, written, wanted, tag=tag)), "other")
    return None


def _reads(name: str, text: str, wanted: Found, *, tag: bool) -> bool:
    for opener, read in CALL_FORMATS[name].items():
        if is_tag(opener) == tag and (start := text.find(opener)) >= 0:
            cursor = Cursor(text, start + len(opener), "stop", {_NAME: _SCHEMA}, True, start)
            with contextlib.suppress(NoCall, Unfinished):
                if read(cursor) == wanted:
                    return True
    return False


@cached(WeakKeyDictionary(), key=lambda template: template)
def needs_of(template: ChatTemplate) -> Needs:
    render = _Probe(template)
    if not render(_USER):
        return Needs(Template(), ())
    keys = tuple(key for key in get_args(ReasoningKey) if _THOUGHT in _with_thought(render, key))
    rules = _rules(render) | ({"reasoning_key": keys[0]} if keys else {})
    offered = (render(_USER, tools=_TOOLS), render(_SYSTEM, _USER, tools=_TOOLS))
    drops_tools = any(offered) and not any(_NAME in prompt for prompt in offered)
    past = render(*_tool_turn("call00001"), tools=_TOOLS)
    drops_calls = _NAME in past and _RESULT in past and "Hull" not in past
    return Needs(Template.model_validate(rules), keys, drops_tools, drops_calls)


def _tool_turn(*ids: str, arguments: Any = None, **more: str) -> list[Json]:
    function = {"name": _NAME, "arguments": arguments or {"port": "Hull"}}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    results = [{"role": "tool", "tool_call_id": each, "content": _RESULT} for each in ids]
    return [_USER, {"role": "assistant", "content": "", "tool_calls": calls, **more}, *results]


def _with_thought(render: _Probe, key: str) -> str:
    """Many templates keep reasoning only in the current turn, or only beside a tool call."""
    thought = {key: _THOUGHT}
    return render(*_tool_turn("call00001", **thought)) + render(_USER, _ANSWER | thought)


def _rules(render: _Probe) -> Json:
    as_object = render(*_tool_turn("call00001"))
    as_text = render(*_tool_turn("call00001", arguments="{"))
    takes_system, takes_tool = render(_SYSTEM, _USER), as_object or as_text
    rules: Json = {"alternate": not render(_USER, _USER)}
    if not (takes_system and takes_tool and render(_USER, {"role": "critic", "content": "No."})):
        known = {"system": takes_system, "user": True, "assistant": True, "tool": takes_tool}
        known["developer"] = render(_SYSTEM | {"role": "developer"}, _USER)
        rules["roles"] = [role for role, taken in known.items() if taken]
    if takes_system:
        rules["system"] = "anywhere" if render(_USER, _ANSWER, _SYSTEM, _USER) else "first"
        rules["needs_user"] = not render(_SYSTEM)
    if render(_USER, tools=_TOOLS):
        rules["full_tools"] = not render(_USER, tools=[_TOOLS[0] | {"function": {"name": _NAME}}])
    if as_text and not as_object:
        rules["tool_arguments"] = "text"
    if as_object:
        rules["tool_arguments"] = "any" if as_text else "object"
        rules["call_ids"] = "any" if render(*_tool_turn("call_1")) else "nine"
        rules["single_call"] = not render(*_tool_turn("call00001", "call00002"))
    return rules


def _reasoning(render: _Probe) -> Json:
    """`when` is left out if the template knows of thinking but does not show when it happens."""
    plain = render(_USER)
    switch, on, off = _switch(render)
    history = "".join(_with_thought(render, key) for key in get_args(ReasoningKey))
    known = _format(render, plain + on + off + history)
    if not known and not switch:
        return {"when": "never"} if _THOUGHT not in history else {}
    name = known or "think"
    opener, closer = FORMATS[name].opener, FORMATS[name].closer

    def left_open(prompt: str, after: str) -> bool:
        ending = prompt.rpartition(after)[2]
        return opener in ending and closer not in ending.rpartition(opener)[2]

    prefilled: bool | str = left_open(on or plain, _QUESTION)
    if not prefilled and left_open(render(*_tool_turn("call00001"), enable_thinking=True), _RESULT):
        prefilled = "after_tool"
    found: Json = {"format": name, "prefilled": prefilled}
    if efforts := _efforts(render, switch):
        found["efforts"] = efforts
    if switch:
        return found | {"when": "on_request" if plain == off else "by_default", "switch": switch}
    return found | {"when": "always"} if prefilled is True or name in ("harmony", "muse") else found


def _switch(render: _Probe) -> tuple[str | None, str, str]:
    """The switch, and the prompts with thinking on and off."""
    for name, *values in _SWITCHES:
        on, off = (render(_USER, **{name: value}) for value in values)
        # An effort that the template does not know can change the prompt and still open the block.
        only_effort = name == "reasoning_effort" and (
            off.rstrip().endswith("<think>") or _echoes(render)
        )
        if on and off and on != off and not only_effort:
            return name, on, off
    on, off = (render(_SYSTEM | {"content": word}, _USER) for word in ("/think", "/no_think"))
    if on.replace("/think", "") != off.replace("/no_think", ""):
        return "slash", on, off
    return None, "", ""


def _format(render: _Probe, prompts: str) -> str | None:
    """Several formats add to the plain one, so that is tried last."""
    for name, form in sorted(FORMATS.items(), key=lambda each: each[0] == "think"):
        thought = f"{form.opener}{_THOUGHT}{form.closer}High."
        past = render(_USER, _ANSWER | {"content": thought}, _USER)
        stripped = "High." in past and _THOUGHT not in past
        shown = form.opener in prompts or (form.closes_with_think and form.closer in prompts)
        if (shown or stripped) and form.sign in prompts:
            return name
    return None


def _echoes(render: _Probe) -> bool:
    """Whether it writes any effort into the prompt, unchecked."""
    return "unheard" in render(_USER, reasoning_effort="unheard").lower()


def _efforts(render: _Probe, switch: str | None) -> list[str]:
    if _echoes(render):
        return ["low", "medium", "high"]
    on = {switch: True} if switch in ("enable_thinking", "thinking") else {}
    unknown = render(_USER, reasoning_effort="unheard", **on)
    prompts = {level: render(_USER, reasoning_effort=level, **on) for level in get_args(Effort)}
    taken = {level for level, prompt in prompts.items() if prompt and prompt != unknown}
    # A template that does not raise falls back to one level, which it may name in the prompt.
    named = re.findall(r"\w+", unknown.lower()) if taken else []
    return [level for level in prompts if level in taken or level in named]
