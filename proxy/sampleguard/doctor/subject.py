"""The two ways in which the doctor sends a probe: straight to the server, and through the proxy."""

from dataclasses import dataclass, field, replace

from sampleguard.backends.fields import ANYTHING
from sampleguard.checks.subject import Decided, Subject, without_rules
from sampleguard.codec import Json
from sampleguard.sampling import Plan, as_asked, make_plan


@dataclass
class Bare(Subject):
    spare: bool = True
    """Nothing is sent that is known to harm this kind of server."""

    def plan(self, fields: Json, *, switch: bool = True) -> Plan:
        request, backend = self.request, self.request.backend
        for name, value in fields.items() if self.spare and not backend.checks_values else ():
            if (
                limits := backend.ranges.get(name, ANYTHING)
            ) is not ANYTHING and value not in limits:
                harm = "unload the model" if backend.unloads else "fail in the pipeline"
                raise Decided("broken", f"known to {harm}; not sent")
        # A caller of the bare server would know which form of the thinking switch it takes.
        body, policy = self.chat_body(switch=switch), without_rules(request.policy)
        body = make_plan(replace(request, body=body, policy=policy)).body
        return as_asked(replace(request, body=body | fields))


@dataclass
class Guarded(Subject):
    overruled: set[str] = field(default_factory=set)
    """The fields for which the policy replaced what the running check asked for."""

    def plan(self, fields: Json, *, switch: bool = True) -> Plan:
        policy, body = self.request.policy, self.chat_body(switch=switch) | fields
        if policy.settings.reproducible == "pinned":  # A stored answer would prove nothing.
            unpinned = policy.settings.model_copy(update={"reproducible": None})
            policy = replace(policy, settings=unpinned)
        plan = make_plan(replace(self.request, body=body, policy=policy))
        self.overruled |= policy.rules(thinks=plan.mode.thinks).force.given.keys()
        self.overruled |= {change.field for change in plan.changes if change.reason == "clamped"}
        if plan.sampling.greedy and fields.get("temperature") == 2 and fields.get("top_k") != 1:
            self.overruled.add("temperature")
        return plan
