"""Fits a conversation to the model's chat template.

With the template at hand, the conversation is rendered, and repaired only if that fails. Without
it, the policy's rules choose the repairs. If a template's error would harm the server, the repairs
that are safe for every model are made too. Only on such a server is a conversation refused.
"""

import time
from collections.abc import Sequence
from typing import Any, get_args

from sampleguard.apis.chat_body import offers_tools, template_kwargs
from sampleguard.codec import Json, as_object, as_objects, as_text
from sampleguard.errors import ApiError, refusal
from sampleguard.models.chat_template import ChatTemplate, TemplateError, UnsupportedTemplateFeature
from sampleguard.models.template_facts import needs_of
from sampleguard.policy.schema import ReasoningKey
from sampleguard.sampling.conversation import arguments, order, rendering, repairs, search
from sampleguard.sampling.conversation.repairs import SYSTEM, Messages, joined
from sampleguard.sampling.draft import Draft
from sampleguard.sampling.images import stray_tags

# Of CPU time, for all the renders of one request.
# A server that cannot be harmed is not kept waiting as long.
_SECONDS, _SECONDS_IF_HARMLESS = 10, 1
_REASONING_KEYS: tuple[str, ...] = get_args(ReasoningKey)


def instruct(draft: Draft, instruction: str, reason: str) -> None:
    """Add to the last of the system messages at the start, or begin with one."""
    messages = list(draft.body.get("messages") or ())
    if not messages:
        return  # The request is at fault, and an instruction must not hide that.
    others = (at for at, each in enumerate(messages) if as_object(each).get("role") not in SYSTEM)
    if count := next(others, len(messages)):
        # Where they may be joined, the instruction belongs at the end.
        at = 0 if draft.backend.checks_messages or draft.profile.template else count - 1
        messages[at] = joined([messages[at], {"content": instruction}])
    else:
        messages.insert(0, {"role": "system", "content": instruction})
    draft.put("messages", messages, reason, "instructed")


def fit_template(draft: Draft) -> str | None:
    """Returns the prompt, where the template is at hand and renders."""
    backend, body = draft.backend, draft.body
    template = None if backend.renders_as == "its own" else draft.profile.template
    if draft.api.system_field:
        _fit_system_messages(draft, template)
        return None
    messages = body.get("messages")
    if not backend.checks_messages:
        messages = rendering.flattenable(arguments.decodable(_checked(messages)))
        if not isinstance(as_object(body.get("tool_choice")).get("function") or {}, dict):
            raise refusal("tool_choice", "'tool_choice.function' must be an object with a name.")
    elif not _has_roles(messages):
        return None
    body = body | {"messages": _with_reasoning_keys(draft, template, messages or [])}

    prompt = None
    at_top_level = body.get("chat_template") and backend.checks_messages
    if at_top_level or template_kwargs(body).get("chat_template"):
        pass  # The model's own template will not run.
    elif template:
        if needs_of(template).drops_calls and draft.policy.settings.tool_calls == "hermes":
            body["messages"] = repairs.tools_as_hermes(body["messages"])
        body, prompt = _by_rendering(draft, template, body)
        if needs_of(template).drops_tools:
            _report_tools(draft)
    else:
        body = _by_rules(draft, body)
    repaired = body["messages"] != draft.body["messages"]
    for field in ("messages", "tools"):
        if field in body:
            draft.put(field, body[field], "template", "mended")
    if backend.keeps_last_text:  # This comes last, as a repair may join messages into parts.
        messages = list(map(repairs.with_one_text, body["messages"]))
        draft.put("messages", messages, "respelled", "joined")
    for field in order.TOOL_CONTROLS:
        if field not in body:
            draft.drop(field, "template")
    if repaired:  # A repair that joins or decodes text can make an image tag.
        stray_tags.neutralise(draft)
    return prompt


def _by_rendering(draft: Draft, template: ChatTemplate, body: Json) -> tuple[Json, str | None]:
    backend, profile = draft.backend, draft.profile
    deadline = time.thread_time() + (_SECONDS_IF_HARMLESS if backend.checks_messages else _SECONDS)
    reasons: list[TemplateError] = []

    def render(tried: Json) -> str | None:
        if operators := profile.template_kwargs:
            tried = tried | {"chat_template_kwargs": operators | template_kwargs(tried)}
        try:
            return rendering.prompt_for(
                backend, template, tried, vision=profile.sees_images, deadline=deadline
            )
        except TemplateError as error:
            reasons.append(error)
            return None

    if prompt := render(body):
        return body, prompt
    if backend.checks_messages and isinstance(reasons[0], UnsupportedTemplateFeature):
        return body, None
    steps = order.with_template(backend, body) if time.thread_time() < deadline else []
    if found := search.repaired(body, steps, render):
        return found
    if backend.checks_messages:
        return body, None
    # The first reason may be for a fault that was repaired.
    raise _refuse(f"The model's chat template refuses this request: {str(reasons[-1]).rstrip('.')}")


def _by_rules(draft: Draft, body: Json) -> Json:
    backend, settings = draft.backend, draft.policy.settings
    if (roles := settings.template.roles) and not backend.checks_messages:
        for at, message in enumerate(body["messages"]):
            if message["role"] not in (*roles, *SYSTEM, "tool"):
                raise _refuse(
                    f"messages[{at}] has a role that this model's template lacks; "
                    f"it has {', '.join(roles)}"
                )
        if "tool" not in roles:
            _report_tools(draft)
    return search.applied(order.without_template(backend, settings, body), body)


def _report_tools(draft: Draft) -> None:
    if offers_tools(draft.body):
        draft.ignored.append("tools")


def _fit_system_messages(draft: Draft, template: ChatTemplate | None) -> None:
    """For an API whose system prompt has a field of its own, and which the server converts."""
    field, needs = draft.api.prompt_field, template and needs_of(template)
    rules, items = needs.rules if needs else draft.policy.settings.template, draft.body.get(field)
    if needs and needs.drops_tools:
        _report_tools(draft)
    if rules.system != "first" or draft.backend.renders_as == "its own":
        return
    if isinstance(items, list) and items == as_objects(items):
        kept = 0 if draft.body.get(draft.api.system_field) else 1
        draft.put(field, items[:kept] + repairs.system_as_user(items[kept:]), "template", "mended")


def _with_reasoning_keys(
    draft: Draft, template: ChatTemplate | None, messages: Messages
) -> Messages:
    """The caller's key stays too, since another version of the server may read that one."""
    read: Sequence[str]
    if draft.backend.checks_messages:
        read = [draft.backend.history_reasoning] if draft.backend.known else []
    elif template:
        read = needs_of(template).reasoning_keys
    else:
        read = [draft.policy.settings.template.reasoning_key]

    def keyed(message: Json) -> Json:
        given = [key for key in _REASONING_KEYS if as_text(message.get(key))]
        unread = given and not any(message.get(key) for key in read)
        return message | {read[0]: message[given[0]]} if unread else message

    return [keyed(each) if read and each["role"] == "assistant" else each for each in messages]


def _has_roles(messages: Any) -> bool:
    listed = isinstance(messages, list) and messages
    return bool(listed and all(as_text(as_object(each).get("role")) for each in messages))


def _checked(given: Any) -> Messages:
    if not given or not isinstance(given, list):
        raise _refuse("'messages' must hold at least one message")
    messages: Messages = []
    for at, message in enumerate(given):
        if not isinstance(message, dict):
            raise _refuse(f"messages[{at}] must be an object")
        role = message.get("role", "")
        if role is None and messages and messages[-1]["role"] in ("user", "tool"):
            role = "assistant"  # An SDK builds this from a stream that never named the role.
        if not as_text(role):
            raise _refuse(f"messages[{at}] needs a role")
        if (calls := message.get("tool_calls") or []) != as_objects(calls):
            raise _refuse(f"messages[{at}].tool_calls must be a list of objects")
        if not all(as_text(as_object(call.get("function")).get("name")) for call in calls):
            raise _refuse(f"A tool call in messages[{at}] needs a function with a name")
        messages.append(message | {"role": role})
    return messages


def _refuse(cause: str) -> ApiError:
    return refusal("messages", f"{cause}.")
