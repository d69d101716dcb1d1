"""The stages that each choice of a reply meets, in their order."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from sampleguard.apis.chat_body import forces_call, wants_json
from sampleguard.codec import as_objects, as_text
from sampleguard.generation import loops
from sampleguard.reply import Stage
from sampleguard.reply.calls.arguments import offered_tools
from sampleguard.reply.calls.finder import Calling, Finder
from sampleguard.reply.calls.in_text import TextCalls
from sampleguard.reply.calls.whole import Calls
from sampleguard.reply.control import ControlTokens, tokens_of
from sampleguard.reply.formats import FORMATS, NO_REASONING, Format
from sampleguard.reply.json_answer import JsonAlone
from sampleguard.reply.reasoning import Learn, Split
from sampleguard.reply.rejoin import Rejoin
from sampleguard.reply.stop import Stop
from sampleguard.reply.tables import Dividers
from sampleguard.sampling import Plan
from sampleguard.watch.loop_cut import LoopCut

ObservedThinking: TypeAlias = dict[bool | None, bool | None]
"""Whether a model of which nothing is known was seen to think, by the thinking switch."""


def stages_for(
    plan: Plan, observed: ObservedThinking, fault: Callable[[str], None], index: int, whole: bool
) -> list[Stage]:
    request, stages = plan.request, list[Stage]()
    chat = not request.api.raw_prompt
    if chat and not _wants_raw_text(plan):
        stages += _reasoning_and_calls(plan, observed, fault, whole)
    elif not (chat or plan.route.raw_prompt) and _is_cut_at_closer(plan, whole):
        stages.append(Rejoin(prefilled=False, thinks=False, whole=whole))
    if plan.stops:
        stages.append(Stop(plan.stops, echo=_echo(plan, index)))
    if chat:

        def looped() -> bool:
            fault("loop")
            return loops.are_ended(plan)

        fresh_ids = request.backend.reuses_call_ids
        stages.append(Calls(offered_tools(plan.body), fresh_ids=fresh_ids, looped=looped))
    if plan.unfence:
        stages.append(JsonAlone())
    if request.policy.settings.mend_tables:
        stages.append(Dividers(partial(fault, "broken_table")))
    if loops.are_ended(plan):
        turns = reversed(as_objects(request.body.get("messages")))
        said = next((each.get("content") for each in turns if each.get("role") == "user"), "")
        asked = as_text(said) or " ".join(as_text(part.get("text")) for part in as_objects(said))
        stages.append(LoopCut(fault, None if request.policy.settings.stop_loops else asked))
    return stages


def _reasoning_and_calls(
    plan: Plan, observed: ObservedThinking, fault: Callable[[str], None], whole: bool
) -> list[Stage]:
    request, thinks, stages = plan.request, plan.mode.thinks, list[Stage]()
    form, tools = _format(plan), offered_tools(plan.body)
    cut = _is_cut_at_closer(plan, whole)
    prefilled = plan.mode.prefilled and _closer_arrives(plan, form, whole)

    learns = cut and thinks is None and not request.backend.thinking_is_off(plan.body)
    seen = observed.get(plan.mode.switch) if learns else None
    prefilled |= bool(seen)
    # The server's split is right for a model that thinks, even where it wrote no opener.
    prefilled |= cut and not whole and bool(thinks) and form.closes_with_think
    if cut:
        lost_closer = prefilled and form.closes_with_think
        rereads = not whole and request.policy.settings.reasoning.thinks == "never"
        stages.append(Rejoin(prefilled=lost_closer, thinks=thinks, whole=whole, rereads=rereads))
    if learns:
        # With the whole reply in hand, an earlier "does not think" need not be relied on.
        learn = partial(observed.__setitem__, plan.mode.switch)
        stages.append(Learn((seen or None) if whole else seen, learn))

    split = Split(
        form.ignoring_calls if tools or cut else form,
        prefilled=prefilled,
        thinks=not request.backend.dialect(request.model).unknown if thinks is None else thinks,
        whole=whole,
        as_json=plan.unfence or wants_json(plan.body),
    )
    own = request.profile.control_tokens or tokens_of(request.policy.layers)
    control = ControlTokens(partial(fault, "control_token"), own)
    if not tools:
        return [*stages, split, control]
    messages = as_objects(request.body.get("messages"))
    results = [each.get("content") for each in messages if each.get("role") in ("tool", "function")]
    style = request.policy.settings.tool_calls
    calling = Calling(tools, style, form.bounds, forces_call(plan.body), results)
    finder = partial(Finder, calling, partial(fault, "call_as_text"))
    return [*stages, TextCalls(finder, split, control)]


def _wants_raw_text(plan: Plan) -> bool:
    asked = plan.body.get("skip_special_tokens") is False
    return asked and not plan.request.backend.skips_special_tokens


def _format(plan: Plan) -> Format:
    form = plan.request.policy.settings.reasoning.form
    # A template that shows no thinking does not prove that its model never writes any.
    doubted = form is NO_REASONING and plan.request.profile.thinking_was_found
    return FORMATS["think"] if doubted else form


def _is_cut_at_closer(plan: Plan, whole: bool) -> bool:
    backend = plan.request.backend
    dialect = backend.dialect(plan.request.model)
    if whole:
        return dialect.cuts_whole
    return dialect.assumes_thinking and not backend.thinking_is_off(plan.body)


def _closer_arrives(plan: Plan, form: Format, whole: bool) -> bool:
    """Whether the text that the server sends can show where the thinking ends."""
    backend = plan.request.backend
    if backend.splits_reasoning or backend.omits_reasoning(plan.body):
        return False
    if form.special_tokens and backend.skips_special_tokens:
        return whole and form is FORMATS.get(
            backend.dialect(plan.request.model).reads_tokens_of or ""
        )
    return True


def choices_in(plan: Plan) -> int:
    """How many choices the server's reply will have."""
    return int(plan.body.get("n") or 1) * len(_prompts_in(plan))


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
