"""What the findings about a load mean for a caller's request that is about to be sent."""

from sampleguard.errors import ApiError
from sampleguard.generation.middleware import Facts
from sampleguard.generation.planning import tokens_in
from sampleguard.sampling import Plan, fields
from sampleguard.upstream.served import ServedModel
from sampleguard.watch.findings import OF_SAMPLING

_NEARLY = 0.9
"""Our count of a prompt may be an estimate, and a probe falls a little short of its length."""


async def admit(model: ServedModel, plan: Plan, facts: Facts) -> None:
    """Raises if the model is refused. Otherwise notes the settings that will have no effect."""
    load = model.load
    if (found := load.refusal) and (
        not found.tokens or await tokens_in(plan.request) >= found.tokens * _NEARLY
    ):
        which = "prompts of this length" if found.tokens else "this model"
        message = (
            f"sampleguard refuses {which}, because its output is wrong ({found.kind}). "
            f"{found.evidence} {load.findings.remedy(found)} To get its replies all the same, set "
            "`serve_when_broken: true` in the model's policy."
        )
        raise ApiError(503, message, code="model_broken")
    model.asked_to_sample |= not plan.sampling.greedy
    unseeded = plan.route.raw_prompt and "seed" in plan.request.backend.apis[plan.route.name]
    if unseeded and not plan.sampling.greedy:  # Even if none was sent: every reply is the same.
        facts.ignored = tuple(dict.fromkeys([*facts.ignored, "seed"]))
    dead = {field for finding in load.findings.all() for field in finding.ignored_fields}
    dead |= OF_SAMPLING if load.cannot_sample else set()
    if dead and plan.reproducible != "pinned":
        asked = () if plan.sampling.greedy else sorted(dead)
        values = fields.read(plan.request.body)
        given = (values[field].spelling for field in asked if field in values)
        facts.ignored = tuple(dict.fromkeys([*facts.ignored, *given]))
        facts.seed_works &= "seed" not in dead
