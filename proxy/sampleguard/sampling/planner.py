"""From a request to its plan, in the order in which the rules apply."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from sampleguard.apis import CHAT, Api
from sampleguard.errors import ApiError, refusal
from sampleguard.policy.schema import PolicyFile, Reasoning
from sampleguard.sampling import context, emulation, fields, json_mode, thinking, tokens, values
from sampleguard.sampling.conversation import fitting
from sampleguard.sampling.draft import Draft
from sampleguard.sampling.images import checking
from sampleguard.sampling.plan import Plan, Request

_MAX_GENERATIONS = 128
_NO_EFFECT_ANYWAY: tuple[object, ...] = (None, False, "", "auto", [], {})
_DROP = PolicyFile(reasoning=Reasoning(deliver="drop"))


def make_plan(request: Request, *, fixed: Mapping[str, int] = {}, answer_now: bool = False) -> Plan:
    """Plan a request, or raise the error with which it is refused.

    The keywords are for a reply that takes several generations: `fixed` holds one generation's
    seed, limit (0 for none) and budget, and `answer_now` turns its thinking off.
    """
    plan = _plan(request.for_server(), fixed, answer_now)
    with suppress(ApiError):  # What chat would refuse, or partly ignore, stays relayed.
        if plan.relayed and _loses_a_value(plan):
            chat = _plan(replace(request, always_translate=True).for_server(), fixed, answer_now)
            form = chat.request.translation
            # The own routes of the known servers ignore this field too.
            lost = set(chat.ignored) - ({"context_management"} if request.backend.known else set())
            if form and lost <= set(plan.ignored) - set(form.ignored):
                return chat
    return plan


def _loses_a_value(plan: Plan) -> bool:
    """Whether the server's own route drops a value that its chat route would apply."""
    draft, thinks = _draft_of(plan.request), plan.mode.thinks
    draft.ignored_fields = draft.backend.apis[CHAT.name]
    dropped = draft.backend.apis[draft.api.name] - draft.ignored_fields
    wanted = values.in_effect(draft, values.settle(draft, {}, thinks=thinks), thinks=thinks)
    return not dropped.isdisjoint(wanted | (set(plan.ignored) - draft.handled))


def _plan(request: Request, fixed: Mapping[str, int], answer_now: bool) -> Plan:
    api, backend, policy = request.api, request.backend, request.policy
    draft = _draft_of(request)
    _normalise(draft)

    prompts = emulation.prompts(draft)
    by_chat = emulation.goes_by_chat(draft)
    off = answer_now or json_mode.forbids_thinking(draft)
    mode = thinking.Mode(False) if api.raw_prompt else thinking.settle(draft, off=off)
    sampling = values.settle(draft, fixed, thinks=mode.thinks)
    emulated, relayed = emulation.Emulated(), api.translatable
    if not relayed:
        budget = request.translation.budget if request.translation else None
        emulated = emulation.emulate(draft, sampling, mode.thinks, budget)
        if mode.thinks is not False and json_mode.breaks_split(draft):
            draft.drop("include_reasoning", "proxy", "applied")
            request = replace(request, policy=replace(policy, settings=_DROP.over(policy.settings)))
    if backend.schemas == "small_bounds":
        json_mode.drop_large_bounds(draft)
    if emulated.choices * len(prompts) > _MAX_GENERATIONS:
        raise refusal("prompt", f"One request may ask for {_MAX_GENERATIONS} completions at most.")
    if sampling.reproducible(policy) == "exclusive":
        for field, value in backend.without_prompt_cache().items():
            draft.put(field, value, "reproducible")
    without_effect = _without_effect(draft)
    route = CHAT if by_chat and emulation.send_by_chat(draft, sampling) else api

    # The exact body that will be sent is repaired or refused. Nothing changes it afterwards.
    prompt = _fit(draft, route)
    if not backend.checks_context:
        context.check(draft, prompt)

    return Plan(
        request,
        route,
        draft.body,
        sampling,
        mode,
        changes=list(draft.changes.values()),
        ignored=list(dict.fromkeys(draft.ignored + without_effect)),
        stream=fields.wants_stream(draft.asked),
        relayed=relayed,
        stops=emulated.stops,
        choices=emulated.choices,
        prompts=prompts,
        budget=fixed.get("budget", emulated.budget),
        unfence=emulated.unfence,
        answer_now=answer_now,
    )


def as_asked(request: Request) -> Plan:
    """A plan that changes nothing, for watching or testing a server as it is."""
    asked = fields.read(request.body)
    given = {field: each.value for field, each in asked.items()}
    ignored_fields = request.backend.apis.get(request.api.name, ())
    chosen = given.get("seed", -1) != -1
    numbers = {field: given[field] for field in values.NUMBERS if field in given}
    seed = given["seed"] if chosen and "seed" not in ignored_fields else None
    sampling = values.Sampling(numbers, values.is_greedy(given), seed, chosen)
    return Plan(
        request,
        request.api,
        request.body,
        sampling,
        thinking.Mode(None),
        stream=fields.wants_stream(asked),
        verbatim=True,
        relayed=True,
    )


def count_tokens(request: Request) -> int:
    """The size of the prompt that this request would have. It may take long."""
    draft = _draft_of(request := request.for_server())
    thinking.settle(draft)
    prompt = _fit(draft, request.api)
    return tokens.count(draft.body, prompt, draft.profile.tokenizer).tokens


def _draft_of(request: Request) -> Draft:
    draft = Draft(request.api, request.body, request.backend, request.policy, request.profile)
    if request.translation:
        draft.note("api", request.api.name, "translated")
        draft.ignored += request.translation.ignored
    if request.renamed:
        draft.put("model", request.model, request.renamed, "renamed")
    return draft


def _fit(draft: Draft, route: Api) -> str | None:
    """Returns the rendered prompt, where the template is at hand."""
    if not route.raw_prompt:
        draft.backend.check(draft.body)
    if draft.backend.decodes_images:
        checking.check(draft)
    if draft.api.raw_prompt:  # By the chat route, its one message is the whole prompt.
        return None if route.raw_prompt else draft.body["messages"][0]["content"]
    return fitting.fit_template(draft)


def _normalise(draft: Draft) -> None:
    for field in ("stream", "do_sample", "n"):
        if field in draft.asked:
            draft.put(field, draft.asked[field].value, "respelled")
    if not draft.backend.takes_null:
        for name, value in list(draft.body.items()):
            if value is None and (name in fields.FIELD_OF or name == "stream_options"):
                draft.drop(name, "null")


def _without_effect(draft: Draft) -> list[str]:
    """Fields that the server ignores, and that no rule has dealt with."""
    nested = [name for name in draft.api.nested_fields(draft.body) if name in draft.ignored_fields]
    if draft.ignored_fields.isdisjoint(draft.body):
        return nested
    return nested + [
        name
        for name, value in draft.body.items()
        if name in draft.ignored_fields
        and name not in draft.handled
        and value not in _NO_EFFECT_ANYWAY
        and (name, value) not in (("n", 1), ("best_of", 1), ("num_return_sequences", 1))
    ]
