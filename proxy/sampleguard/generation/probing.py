"""The proxy's own generation requests. They pass through the same middleware as a caller's."""

from copy import copy
from dataclasses import replace

from sampleguard.backends.genai import GenAI
from sampleguard.codec import Json
from sampleguard.events import Delta, Event, gather
from sampleguard.policy import NO_POLICY, Policy
from sampleguard.sampling import Plan, Request, make_plan
from sampleguard.watch.probes import Ask, ProbeReply
from sampleguard.watch.recall import RecallTest


def probe_plan(request: Request, fields: Json) -> Plan:
    """The fields in the server's spelling, with thinking off and no policy's values."""
    backend, switch = (
        request.backend,
        {} if request.api.raw_prompt else thinking_off(request.policy),
    )
    body = request.body | backend.plain_sampling | fields | switch
    if not backend.known:
        # It could be a bare pipeline, which fails on temperature 0, or it may refuse top_k 0.
        backend = copy(backend)
        backend.greedy = GenAI.greedy
        body = {name: value for name, value in body.items() if (name, value) != ("top_k", 0)}
    policy = without_rules(request.policy)
    return make_plan(replace(request, body=body, backend=backend, policy=policy))


def recall_test(ask: Ask, request: Request) -> RecallTest:
    settings, backend = request.policy.settings, request.backend
    limits = settings.context, backend.listing(request.model).longest_prompt
    return RecallTest(
        ask,
        min(filter(None, limits), default=None),
        has_raw=not backend.templates_raw_prompts,
        may_hide_text=settings.reasoning.thinks == "always",
    )


def summary(plan: Plan, events: list[Event]) -> ProbeReply:
    reply = gather(events)
    tokens = reply.usage.completion if reply.usage else sum(not event.note for event in events) - 1
    first = reply.deltas[0] if reply.deltas else Delta()
    if not tokens and first.finish == "length":
        tokens = plan.limit or 0
    return ProbeReply(first, tokens, len(reply.deltas), reply.usage.prompt if reply.usage else 0)


def without_rules(policy: Policy) -> Policy:
    """The policy's facts about the model, and none of its choices: no values, no seeds."""
    facts = policy.settings.reasoning.model_copy(update={"budget": None, "deliver": "field"})
    settings = policy.settings.model_copy(
        update={
            "reasoning": facts,
            "reproducible": None,
            "random_seed": False,
            "mend_tables": False,
            "stop_loops": False,
            "retries": 0,
        }
    )
    return replace(policy, settings=settings, plain=NO_POLICY.plain, thinking=NO_POLICY.thinking)


def thinking_off(policy: Policy) -> Json:
    if policy.settings.reasoning.thinks == "never":
        return {}
    return {"chat_template_kwargs": {"enable_thinking": False}}
