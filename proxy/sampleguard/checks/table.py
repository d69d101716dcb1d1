"""The checks, in the order in which they run. The canary, the doctor and the cure all use these."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from sampleguard.backends import genai
from sampleguard.checks import export, fields, output, recall, reference, sampling
from sampleguard.checks.subject import Decided, Result, Subject
from sampleguard.errors import ApiError
from sampleguard.watch.findings import Finding

PIPELINE_ERROR = "OpenVINO GenAI refused it"


@dataclass(frozen=True)
class Check:
    name: str
    test: Callable[[Subject], Awaitable[Result]]
    finds: tuple[str, ...] = ()
    """The kinds of finding that it can raise, and that its passing refutes."""
    remedy: str = ""
    """For a kind that watch/remedies.py does not know."""
    cheap: bool = False
    """The canary runs it."""
    decides: bool = False
    """If it is broken behind the proxy, the doctor exits with 1."""
    of_model: bool = False
    """The proxy has no part in the answer, so the doctor runs it once."""
    needs: tuple[str, ...] = ()
    """The checks whose results it reads."""
    applies: Callable[[Subject], object] = lambda subject: True

    async def run(self, subject: Subject) -> Result:
        """Raises ApiError if a probe fails."""
        try:
            result = await self.test(subject)
        except Decided as decided:
            result = decided.result
        if result.verdict == "broken" and self.finds and not result.finding:
            evidence = f"The check {self.name} is broken: {result.evidence}."
            result.finding = Finding(self.finds[0], "confirmed", evidence)
        if result.finding:
            result.finding.check = self.name
            result.finding.remedy = result.finding.remedy or self.remedy
        subject.results[self.name] = result
        return result

    async def judge(self, subject: Subject) -> Result:
        """As `run`, but a probe that fails is a result too."""
        try:
            return await self.run(subject)
        except ApiError as error:
            temporary = error.status > 500 or error.status == 429
            result = Result("inconclusive" if temporary else "broken", f"HTTP {error.status}")
            if genai.is_validation_error(error.message):
                result = Result("broken", f"HTTP {error.status}: {PIPELINE_ERROR}")
        subject.results[self.name] = result
        return result


_of_model = partial(Check, finds=("miscomputed", "degenerate"), decides=True, of_model=True)
_of_sampling = partial(Check, needs=("temperature",))
_TABLE = (
    _of_model("recall", recall.short, cheap=True),
    _of_model(
        "long_recall", recall.long, cheap=True, needs=("recall",), applies=lambda it: it.lengths
    ),
    _of_model("sight", output.sight, applies=lambda it: it.request.profile.sees_images),
    Check("sane_output", output.sane_output, ("degenerate",), cheap=True, decides=True),
    Check("export", export.export, ("bad_export",), of_model=True),
    _of_model("reference", reference.reference),
    Check("randomness", sampling.randomness, ("frozen",), cheap=True, decides=True),
    Check("temperature", sampling.temperature, ("frozen",), decides=True),
    _of_sampling("seed", sampling.seed, ("seed_ignored",), cheap=True, decides=True),
    _of_sampling("top_k", sampling.top_k, decides=True),
    _of_sampling("top_p", partial(sampling.narrows, "top_p", 1e-6), decides=True),
    _of_sampling("min_p", partial(sampling.narrows, "min_p", 0.9999)),
    Check("presence_penalty", partial(sampling.changes, "presence_penalty", [-2, 2])),
    Check("frequency_penalty", partial(sampling.changes, "frequency_penalty", [-2, 2])),
    Check("repetition_penalty", partial(sampling.changes, "repetition_penalty", [2, 0.2])),
    Check("logit_bias", partial(sampling.changes, "logit_bias", [{"1000": 100}])),
    Check("sampler", reference.sampler, decides=True, needs=("reference",)),
    Check("stop", fields.stop, decides=True),
    Check("n", fields.choices),
    Check("max_tokens", fields.max_tokens, decides=True),
    Check("finish_reason", fields.finish_reason, needs=("max_tokens",)),
    Check("streaming", fields.streaming),
    Check("drift", sampling.drift, ("greedy_drift",)),
    Check("greedy", sampling.greedy, decides=True),  # Last, as it may take an unknown server down.
)
CHECKS = {check.name: check for check in _TABLE}
KINDS = (
    *dict.fromkeys(kind for each in _TABLE for kind in each.finds),
    "model_unloaded",
    "stalled",
)
"""Every kind of finding."""
