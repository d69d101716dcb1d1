"""Warnings for the operator that only a request's plan can show. Each is logged once."""

from sampleguard.events import Change
from sampleguard.sampling import Plan
from sampleguard.upstream.served import ServedModel


def warn_of(plan: Plan, model: ServedModel) -> None:
    policy, backend = plan.request.policy, plan.request.backend
    if plan.sampling.greedy and policy.rules(thinks=plan.mode.thinks).warn_on_greedy:
        model.log_once(
            "the publisher warns that this model loops under greedy decoding; "
            "callers who ask for it still get it"
        )
    reasoning = policy.settings.reasoning
    dropped = plan.mode.thinks and reasoning.form.special_tokens and backend.skips_special_tokens
    if dropped and backend.dialect(plan.request.model).reads_tokens_of != reasoning.format:
        model.log_once(
            "the server drops the special tokens that end this model's reasoning, "
            "so reasoning stays in the content",
            remedy="Leave thinking off, or use a server that keeps special tokens.",
        )
    held = plan.stream and Change("stream", "false", "tool_calls") in plan.changes
    if held and plan.mode.thinks:
        model.log_once(
            "with tools on offer, this model's replies are held until they are whole, because "
            "this OpenArc breaks its calls in a stream",
            remedy="A newer OpenArc, with --tool-call-parser, streams them.",
        )
    if policy.fault:
        model.log_once("the policy's budget is not used", cause=policy.fault[1])
