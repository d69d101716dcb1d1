"""The stages that a reply meets, in their order."""

from collections.abc import Callable
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from sampleguard.apis import CHAT
from sampleguard.codec import as_text
from sampleguard.errors import ApiError
from sampleguard.events import Delta, Event, Usage
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.reply import Stage
from sampleguard.reply.answer import Stop, Unfence
from sampleguard.reply.calls import Calls
from sampleguard.reply.choices import Choices
from sampleguard.reply.reasoning import Fold, Learn, Split
from sampleguard.reply.tables import Dividers
from sampleguard.sampling import Plan
from sampleguard.upstream.monitor import ModelChange

_MOST_HABITS = 256


class Replies:
    def __init__(self) -> None:
        self._thinks: dict[tuple[str, bool | None], bool | None] = {}
        """What replies have shown of models without a policy, by model and thinking switch."""

    def model_changed(self, change: ModelChange) -> None:
        if change.new_load:
            self._thinks = {key: v for key, v in self._thinks.items() if key[0] != change.model}

    async def repair(self, inner: Generate, plan: Plan, context: Context) -> Events:
        backend = plan.request.backend
        choices = Choices(partial(self._stages, plan, context))
        wanted = (plan.body.get("n") or 1) * len(_prompts_in(plan)) if plan.stops else 0
        deltas = 0
        async with aclosing(inner(plan, context)) as events:
            try:
                async for event in events:
                    deltas += bool(event.deltas)
                    if not backend.says_length and event.deltas and event.deltas[0].finish:
                        event = _with_length(event, plan.limit, deltas - 1)
                    if plan.route is not plan.request.api or (
                        event.usage and backend.volunteers_usage
                    ):
                        event = replace(event, raw=None)
                    yield choices.feed(event)
                    # A server that echoes a stop string has stopped, and will send its usage.
                    if wanted and choices.cut_short(wanted) and backend.stops != "echoing":
                        yield Event(
                            usage=event.usage or Usage(completion=deltas), raw_json=event.raw_json
                        )
                        return
            except ApiError:
                if rest := choices.flush():
                    yield rest
                raise
        if rest := choices.flush():
            yield rest

    def _stages(self, plan: Plan, context: Context, index: int, whole: bool) -> list[Stage]:
        request = plan.request
        stages: list[Stage | None] = []
        if request.api is CHAT:
            stages += self._reasoning(plan, whole)
        elif plan.route is CHAT:
            stages += [request.backend.unsplit(plan.body, prefilled=False, sure=True, whole=whole)]
        if plan.stops:
            stages += [Stop(plan.stops, echo=_echo(plan, index))]
        if request.api is CHAT:
            stages += [Calls(fresh_ids=request.backend.reuses_call_ids)]
        if plan.unfence:
            stages += [Unfence()]
        if request.policy.settings.mend_tables:
            stages += [Dividers(lambda: context.report.faults.append("broken_table"))]
        return [stage for stage in stages if stage]

    def _reasoning(self, plan: Plan, whole: bool) -> list[Stage | None]:
        backend, mode = plan.request.backend, plan.mode
        form = plan.request.policy.settings.reasoning.form
        unreadable = form.special_tokens and backend.skips_special_tokens
        answer_only = backend.splits_reasoning or backend.omits_reasoning(plan.body)
        prefilled = mode.prefilled and not (answer_only or unreadable)
        learn = None
        if mode.thinks is None and backend.guesses_reasoning(plan.body):
            key = (plan.request.model, mode.switch)
            thinks = self._thinks.get(key)
            # With the whole reply in hand, an earlier "does not think" need not be relied on.
            learn = Learn((thinks or None) if whole else thinks, self._learner(key))
            prefilled = bool(thinks)
        return [
            backend.unsplit(plan.body, prefilled=prefilled, sure=not learn, whole=whole),
            learn,
            Split(form, prefilled=prefilled, thinks=mode.thinks is not False, whole=whole),
        ]

    def _learner(self, key: tuple[str, bool | None]) -> Callable[[bool | None], None]:
        def learn(thinks: bool | None) -> None:
            if key in self._thinks or len(self._thinks) < _MOST_HABITS:
                self._thinks[key] = thinks

        return learn


async def fold(inner: Generate, plan: Plan, context: Context) -> Events:
    """This stage runs apart from the others, as the budget and the watch need to see reasoning."""
    drop = plan.request.policy.settings.reasoning.deliver == "drop"
    choices = Choices(lambda index, whole: [Fold(drop=drop)])
    async with aclosing(inner(plan, context)) as events:
        async for event in events:
            yield choices.feed(event)
    if rest := choices.flush():
        yield rest


def _with_length(event: Event, limit: int | None, deltas: int) -> Event:
    spent = event.usage.completion if event.usage else deltas
    if limit is None or spent < limit:
        return event
    return event.with_deltas(tuple(_at_limit(delta) for delta in event.deltas))


def _at_limit(delta: Delta) -> Delta:
    return replace(delta, finish="length") if delta.finish in ("stop", "tool_calls") else delta


def _prompts_in(plan: Plan) -> list[object]:
    prompt = plan.body.get("prompt")
    if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int):
        return prompt
    return [prompt]


def _echo(plan: Plan, index: int) -> str:
    """The prompt that the server was asked to put at the start of this choice."""
    if not plan.body.get("echo") or "echo" in plan.request.backend.apis[plan.route.name]:
        return ""
    prompts = _prompts_in(plan)
    return as_text(prompts[index // (plan.body.get("n") or 1) % len(prompts)])
