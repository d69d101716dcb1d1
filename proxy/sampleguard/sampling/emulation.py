"""What the proxy does in the server's place: stop strings, choices, JSON, a thinking budget."""

from collections.abc import Mapping
from typing import Any

from sampleguard.apis import CHAT, COMPLETIONS
from sampleguard.backends.genai import has_tokens
from sampleguard.codec import as_object, encode
from sampleguard.errors import refusal
from sampleguard.sampling import conversation, values
from sampleguard.sampling.draft import Draft
from sampleguard.sampling.fields import SPELLINGS, Asked, wrong_type
from sampleguard.sampling.plan import Plan

MAX_CHOICES = 16
MAX_GENERATIONS = 128

_BY_PROXY = "proxy"


def prompts(draft: Draft) -> tuple[str, ...]:
    """The prompts to generate for one by one, on a server that would answer only the first."""
    if draft.api is not COMPLETIONS or not draft.backend.needs_validation:
        return ()
    given = draft.body.get("prompt")
    listed: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(prompt, str) for prompt in listed):
        raise wrong_type("prompt", "a string or a list of strings")
    if not listed or not all(map(has_tokens, listed)):
        raise refusal("prompt", "'prompt' must hold some text.")
    draft.put("prompt", listed[0], _BY_PROXY, "one_at_a_time")
    return tuple(listed)


def goes_by_chat(draft: Draft) -> bool:
    """Whether a raw prompt takes the chat route, because that one follows the seed."""
    known = draft.policy.settings.template.bos is not None
    if draft.api is not COMPLETIONS or "seed" not in draft.ignored_fields or not known:
        return False
    draft.ignored_fields = draft.backend.apis[CHAT.name]
    return True


def send_by_chat(draft: Draft, plan: Plan) -> None:
    needed = plan.sampling.seed is not None or any(
        plan.sampling.values.get(penalty) for penalty in ("presence_penalty", "frequency_penalty")
    )
    bos = bool(draft.policy.settings.template.bos)
    if needed and (body := draft.backend.as_chat(draft.body, bos=bos)):
        plan.route, plan.body = CHAT, body
        draft.note("prompt", "by_chat_route", "seed")


def emulate(draft: Draft, plan: Plan, asked: Mapping[str, Asked]) -> None:
    _budget(draft, plan)
    _choices(draft, plan, asked.get("n"))
    ends_early = _stop(draft, plan, asked.get("stop"))
    if draft.api is CHAT:
        _json(draft, plan)
    _streaming(draft, plan, needed=ends_early or bool(plan.budget and draft.backend.cancels))


def _budget(draft: Draft, plan: Plan) -> None:
    budget = draft.policy.settings.reasoning.budget
    if not budget or not plan.mode.thinks or draft.policy.fault:
        return
    if limit := plan.limit:
        budget = min(budget, limit - max(limit // 4, min(limit // 2, 256)))
    if not draft.backend.budget_fields:
        plan.budget = budget if budget != limit else None
        draft.note("reasoning", f"{budget}_tokens", "budget")
    elif not any(field in draft.body for field in draft.backend.budget_fields):
        for field in draft.backend.budget_fields:
            draft.put(field, budget, "budget")


def _choices(draft: Draft, plan: Plan, asked: Asked | None) -> None:
    backend, n = draft.backend, asked.value if asked else 1
    if n < 1:
        raise refusal("n", "'n' must be at least 1.")
    one_by_one = plan.budget or (plan.sampling.greedy and not backend.greedy_choices)
    beam_search = (
        draft.body.get("best_of") not in (None, 1) and "best_of" not in draft.ignored_fields
    )
    if n > (1 if one_by_one else backend.most_choices) and not beam_search:
        if n > MAX_CHOICES:
            raise refusal("n", f"'n' may be at most {MAX_CHOICES} on {backend.title}.")
        plan.choices = n
        draft.drop("n", _BY_PROXY, str(n))
    if plan.choices * len(plan.prompts) > MAX_GENERATIONS:
        raise refusal("prompt", f"One request may ask for {MAX_GENERATIONS} completions at most.")


def _stop(draft: Draft, plan: Plan, asked: Asked | None) -> bool:
    """Returns whether only the proxy will know when to stop."""
    if not asked:
        return False
    # A server would also look for them in the reasoning.
    withheld = "stop" in draft.ignored_fields or bool(plan.mode.thinks and asked.value)
    if withheld:
        for spelling in SPELLINGS["stop"]:
            draft.drop(spelling, _BY_PROXY, "applied")
    elif asked.spelling != "stop":
        values.write(draft, asked, "stop", asked.value, "respelled")
    echo_wanted = draft.body.get("include_stop_str_in_output")
    if withheld or (draft.backend.stops != "itself" and not echo_wanted):
        plan.stops = tuple(asked.value)
    return withheld and bool(plan.stops)


def _json(draft: Draft, plan: Plan) -> None:
    wanted = as_object(draft.body.get("response_format"))
    if "response_format" not in draft.ignored_fields or not wanted:
        return
    if wanted.get("type") in ("json_object", "json_schema"):
        schema = as_object(wanted.get("json_schema")).get("schema") or wanted.get("schema")
        instruction = "Answer with JSON alone, with no code fence and no other text."
        if schema:
            instruction += f" It must follow this JSON Schema: {encode(schema).decode()}"
        conversation.instruct(draft, instruction, "response_format")
        draft.note("response_format", "in_system_message", "not_enforced")
        plan.unfence = True
    if plan.unfence or wanted.get("type") == "text":
        draft.handled.add("response_format")


def _streaming(draft: Draft, plan: Plan, *, needed: bool) -> None:
    body, backend = draft.body, draft.backend
    offers_tools = body.get("tools") and body.get("tool_choice") != "none"
    if offers_tools and not backend.streams_tool_calls:
        if plan.stream:
            draft.put("stream", False, "tool_calls")
    elif needed and (not plan.stream or plan.reproducible == "pinned"):
        draft.put("stream", True, "budget" if plan.budget else "stop")
        if not backend.volunteers_usage:
            draft.put_inside("stream_options", "include_usage", True, _BY_PROXY)
    elif plan.stream and plan.reproducible == "pinned":  # Nothing goes out until it is stored.
        draft.put("stream", False, "reproducible")
        draft.drop("stream_options", "reproducible")
