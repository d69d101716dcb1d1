"""The proxy's own generation requests. They pass through the same middleware as a caller's."""

from dataclasses import replace

from sampleguard.codec import Json
from sampleguard.events import Delta, Event, gather
from sampleguard.policy import NO_POLICY, Policy
from sampleguard.sampling import Plan
from sampleguard.watch.probes import ProbeReply


def summary(plan: Plan, events: list[Event]) -> ProbeReply:
    reply = gather(events)
    tokens = reply.usage.completion if reply.usage else len(events) - 1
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
