"""What an experiment is run on: the server as it is, or the server behind the proxy."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from sampleguard.backends.fields import ANYTHING
from sampleguard.codec import Json, encode
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.probing import thinking_off, without_rules
from sampleguard.sampling import Plan, Request, as_asked, make_plan
from sampleguard.watch.findings import Finding
from sampleguard.watch.probes import ProbeReply, chat, seeds

Verdict: TypeAlias = Literal["works", "broken", "inconclusive"]


@dataclass
class Result:
    verdict: Verdict
    evidence: str
    replies: list[str] = field(default_factory=list)
    finding: Finding | None = None


class Decided(Exception):
    """Ends an experiment early, with its result."""

    def __init__(self, verdict: Verdict, evidence: str) -> None:
        self.result = Result(verdict, evidence)


class Subject:
    def __init__(self, pipeline: Pipeline, request: Request, *, guarded: bool, spare: bool) -> None:
        """With `spare`, nothing is sent that is known to harm this kind of server."""
        self.guarded = guarded
        self.backend = request.backend
        self.model = request.model
        self.seeds = seeds(3)
        self.results: dict[str, Result] = {}
        self.bare: dict[str, Result] = {}
        """For the guarded subject, what the bare one showed."""
        self.overruled: set[str] = set()
        """The fields for which the policy replaced what the running experiment asked for."""
        self.thinks_unasked = request.policy.settings.reasoning.thinks in ("by_default", "always")
        self._pipeline = pipeline
        self._request = request
        self._spare = spare
        self._known: dict[tuple[bytes, int], ProbeReply] = {}

    async def ask(self, fields: Json, *, switch: bool = True) -> ProbeReply:
        return await self._pipeline.probe(self._plan(fields, switch))

    async def once(self, fields: Json, *, run: int = 0) -> ProbeReply:
        """Ask once for each `run`: several experiments share their controls."""
        plan, key = self._plan(fields, True), (encode(fields), run)
        if key not in self._known:
            self._known[key] = await self._pipeline.probe(plan)
        if not self._known[key].text.strip():
            raise Decided("inconclusive", "the model wrote no text")
        return self._known[key]

    def _plan(self, fields: Json, switch: bool) -> Plan:
        request, policy = self._request, self._request.policy
        body = request.body | chat() | (thinking_off(policy) if switch else {})
        if not self.guarded:
            # A caller of the bare server would know which form of the switch it takes.
            body = make_plan(replace(request, body=body, policy=without_rules(policy))).body
            self._refuse_harm(fields)
            return as_asked(replace(request, body=body | fields))
        unpinned = policy.settings.model_copy(update={"reproducible": None})
        if policy.settings.reproducible == "pinned":  # A stored answer would prove nothing.
            policy = replace(policy, settings=unpinned)
        plan = make_plan(replace(request, body=body | fields, policy=policy))
        rules = policy.rules(thinks=plan.mode.thinks)
        self.overruled |= rules.force.given.keys()
        self.overruled |= {change.field for change in plan.changes if change.reason == "clamped"}
        if plan.sampling.greedy and fields.get("temperature") == 2 and fields.get("top_k") != 1:
            self.overruled.add("temperature")
        return plan

    def _refuse_harm(self, fields: Json) -> None:
        for name, value in fields.items():
            limits = self.backend.ranges.get(name, ANYTHING)
            if (
                self._spare
                and not self.backend.checks_values
                and limits is not ANYTHING
                and value not in limits
            ):
                harm = "unload the model" if self.backend.unloads else "fail in the pipeline"
                raise Decided("broken", f"known to {harm}; not sent")
