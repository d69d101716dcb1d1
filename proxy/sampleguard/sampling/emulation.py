"""What the proxy does in the server's place: stop strings, choices, JSON, a thinking budget."""

from typing import Any, NamedTuple

from sampleguard.apis import CHAT
from sampleguard.apis.chat_body import offers_tools
from sampleguard.backends.genai import has_tokens
from sampleguard.codec import as_text
from sampleguard.errors import refusal
from sampleguard.sampling import json_mode, values
from sampleguard.sampling.draft import Draft
from sampleguard.sampling.fields import SPELLINGS, wants_stream, wrong_type
from sampleguard.sampling.values import Sampling

MAX_CHOICES = 16

_BY_PROXY = "proxy"


class Emulated(NamedTuple):
    stops: tuple[str, ...] = ()
    choices: int = 1
    budget: int | None = None
    unfence: bool = False


def prompts(draft: Draft) -> tuple[str, ...]:
    """The prompts to generate for one by one, on a server that would answer only the first."""
    if not draft.api.raw_prompt or draft.backend.takes_prompt_lists:
        return ()
    given = draft.body.get("prompt")
    listed: list[Any] = given if isinstance(given, list) else [given]
    if not _is_text(listed):
        raise wrong_type("prompt", "a string or a list of strings")
    if not listed or not all(map(has_tokens, listed)):
        raise refusal("prompt", "'prompt' must hold some text.")
    draft.put("prompt", listed[0], _BY_PROXY, "one_at_a_time")
    return tuple(listed)


def goes_by_chat(draft: Draft) -> bool:
    """Whether a raw prompt takes the chat route, because that one follows the seed."""
    known = draft.policy.settings.template.bos is not None or draft.profile.sees_images
    if not draft.api.raw_prompt or "seed" not in draft.ignored_fields or not known:
        return False
    draft.ignored_fields = draft.backend.apis[CHAT.name]
    return True


def send_by_chat(draft: Draft, sampling: Sampling) -> bool:
    """Make the body a chat request, if it has a value that only that route reads."""
    needed = sampling.seed is not None or any(
        sampling.values.get(penalty) for penalty in ("presence_penalty", "frequency_penalty")
    )
    # A vision pipeline is given text by both routes, and tokenizes it in the same way.
    bos = bool(draft.policy.settings.template.bos and not draft.profile.sees_images)
    body = draft.backend.as_chat(draft.body, bos=bos) if needed else None
    if body:
        draft.body = body
        draft.note("prompt", "by_chat_route", "seed")
    return bool(body)


def emulate(draft: Draft, sampling: Sampling, thinks: bool | None, budget: int | None) -> Emulated:
    """`budget` is the thinking that the caller allows."""
    budget = _budget(draft, budget, sampling.limit(draft.backend)) if thinks else None
    settings = draft.policy.settings
    ends_thinking = bool(budget or (thinks and settings.stop_loops and settings.reasoning.can_stop))
    choices = _choices(draft, greedy=sampling.greedy, budgeted=ends_thinking)
    stops, ends_early = _stop(draft, thinks=bool(thinks))
    unfence = not draft.api.raw_prompt and json_mode.ask_for_json(draft, thinks=thinks)
    needs = {
        "budget": budget and draft.backend.cancels,
        "stop": ends_early,
        "stop_loops": settings.stop_loops,
        "cancel": draft.backend.cancels and draft.backend.cancels_only_streams,
    }
    pinned = sampling.reproducible(draft.policy) == "pinned"
    _streaming(draft, needed_for=next(filter(needs.get, needs), None), pinned=pinned)
    return Emulated(stops, choices, budget, unfence)


def _budget(draft: Draft, callers: int | None, limit: int | None) -> int | None:
    """Returns the budget, if the proxy has to apply it."""
    reasoning = draft.policy.settings.reasoning
    budget = min(filter(None, (reasoning.budget, callers)), default=None)
    if not budget:
        return None
    if not reasoning.can_stop:
        draft.ignored += ["thinking.budget_tokens"] if callers else []
        return None
    if limit:
        room_for_answer = max(limit // 4, min(limit // 2, 256))
        budget = min(budget, limit - room_for_answer)
    if not draft.backend.budget_fields:
        draft.note("reasoning", f"{budget}_tokens", "budget")
        return budget if budget != limit else None
    if not any(field in draft.body for field in draft.backend.budget_fields):
        for field in draft.backend.budget_fields:
            draft.put(field, budget, "budget")
    return None


def _choices(draft: Draft, *, greedy: bool, budgeted: bool) -> int:
    """Returns how many generations the proxy makes for each prompt."""
    backend, n = draft.backend, draft.asked["n"].value if "n" in draft.asked else 1
    if n < 1:
        raise refusal("n", "'n' must be at least 1.")
    one_by_one = budgeted or (greedy and not backend.greedy_choices)
    best_of = None if "best_of" in draft.ignored_fields else draft.body.get("best_of")
    if n <= (1 if one_by_one else backend.most_choices) or best_of not in (None, 1):
        return 1
    if n > MAX_CHOICES:
        raise refusal("n", f"'n' may be at most {MAX_CHOICES} on {backend.title}.")
    draft.drop("n", _BY_PROXY, str(n))
    return n


def _stop(draft: Draft, *, thinks: bool) -> tuple[tuple[str, ...], bool]:
    """Returns the strings for the proxy to apply, and whether the server is not told of them."""
    if not (asked := draft.asked.get("stop")):
        return (), False
    unusable = "stop" in draft.ignored_fields or len(asked.value) > draft.backend.most_stops
    if unusable or (thinks and asked.value):  # A server would also look for them in the reasoning.
        for spelling in SPELLINGS["stop"]:
            draft.drop(spelling, _BY_PROXY, "applied")
        return tuple(asked.value), bool(asked.value)
    if asked.spelling != "stop":
        values.write(draft, "stop", asked.value, "respelled")
    # The end of an echoed prompt cannot be found if the prompt was given as token ids.
    unknown_echo = draft.body.get("echo") and not _is_text(draft.body.get("prompt", ""))
    leave_alone = unknown_echo or draft.body.get("include_stop_str_in_output")
    return () if leave_alone or draft.backend.stops == "itself" else tuple(asked.value), False


def _is_text(prompt: object) -> bool:
    return all(isinstance(each, str) for each in (prompt if isinstance(prompt, list) else [prompt]))


def _streaming(draft: Draft, *, needed_for: str | None, pinned: bool) -> None:
    """Decide whether the server is asked for a stream. The proxy needs one to end a reply early."""
    body, backend, wanted = draft.body, draft.backend, wants_stream(draft.asked)
    can_stream = not any(body.get(field) for field in backend.not_in_stream)
    dialect = backend.dialect(backend.own_name(as_text(body.get("model"))))
    if offers_tools(body) and not backend.can_stream_with(body["tools"]):
        if wanted:
            draft.put("stream", False, "tool_calls")
    elif offers_tools(body) and draft.policy.settings.tool_calls in dialect.destroys_streamed:
        # Such a server sends all that it takes for reasoning untouched, calls included.
        never_thinks = draft.policy.settings.reasoning.thinks == "never"
        raw = never_thinks and draft.policy.settings.tool_calls and dialect.assumes_thinking
        as_stream = bool(raw) and not backend.thinking_is_off(body)
        if wanted != as_stream:
            draft.put("stream", as_stream, "tool_calls")
    elif needed_for and can_stream and (not wanted or pinned):
        draft.put("stream", True, needed_for)
        if not backend.volunteers_usage:
            draft.put_inside("stream_options", "include_usage", True, _BY_PROXY)
    elif wanted and pinned:  # Nothing goes out until it is stored.
        draft.put("stream", False, "reproducible")
        draft.drop("stream_options", "reproducible")
