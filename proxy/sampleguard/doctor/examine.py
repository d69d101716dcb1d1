"""Runs every check on both subjects, and says what to do about each failure."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from sampleguard.apis import CHAT
from sampleguard.backends import Backend, genai
from sampleguard.codec import Json
from sampleguard.core import Core
from sampleguard.doctor.checks import CHECKS, ESSENTIAL, SAMPLED
from sampleguard.doctor.computation import Computation
from sampleguard.doctor.subject import Decided, Result, Subject
from sampleguard.errors import ApiError, SetupError
from sampleguard.sampling import Request
from sampleguard.settings import Settings
from sampleguard.watch.findings import Finding, Kind
from sampleguard.watch.probes import chat
from sampleguard.watch.remedies import remedy

_FINDINGS: dict[str, Kind] = {
    "sight": "miscomputed",
    "randomness": "frozen",
    "temperature": "frozen",
    "seed": "seed_ignored",
    "drift": "greedy_drift",
}
_PIPELINE_ERROR = "OpenVINO GenAI refused it"


@dataclass(frozen=True)
class Check:
    name: str
    bare: Result
    guarded: Result
    remedy: str | None


@dataclass(frozen=True)
class Report:
    backend: Backend
    model: str
    policy: str | None
    checks: list[Check]

    @property
    def failed(self) -> bool:
        decisive = (*ESSENTIAL, "sane_output", "recall", "long_recall", "sight")
        return any(c.name in decisive and c.guarded.verdict == "broken" for c in self.checks)

    def as_json(self) -> Json:
        return {
            "backend": self.backend.name,
            "version": self.backend.version,
            "model": self.model,
            "policy": self.policy,
            "checks": [
                {
                    "name": check.name,
                    "bare": check.bare.verdict,
                    "guarded": check.guarded.verdict,
                    "evidence": f"bare: {check.bare.evidence}; guarded: {check.guarded.evidence}",
                    "remedy": check.remedy,
                }
                for check in self.checks
            ],
        }


async def examine(
    core: Core, model: str | None, tokens: int, say: Callable[[str], None], *, spare: bool = True
) -> Report:
    """`say` is told of each check as it starts. Raises SetupError if there is nothing to test."""
    request = await reach(core, model)
    bare, guarded = (
        Subject(core.pipeline, request, guarded=on, spare=spare) for on in (False, True)
    )
    guarded.bare = bare.results
    computation = Computation(core.pipeline, request, tokens, say).checks
    *first, last = CHECKS  # The last is safe behind the proxy, if anywhere, so it goes there first.
    for at, name in enumerate(names := [*first, *computation, last], 1):
        say(f"[{at}/{len(names)}] {name}")
        if name in computation:
            bare.results[name] = guarded.results[name] = await _run(name, bare, computation[name])
            continue
        for subject in (guarded, bare) if name == last else (bare, guarded):
            subject.results[name] = await _run(name, subject, partial(CHECKS[name], subject))

    checks = [
        Check(
            n,
            bare.results[n],
            guarded.results[n],
            _remedy(core.settings, request, n, bare, guarded),
        )
        for n in dict.fromkeys([*ESSENTIAL, "sane_output", *computation, *CHECKS])
    ]
    return Report(request.backend, request.model, request.policy.name, checks)


async def reach(core: Core, model: str | None) -> Request:
    try:
        backend = await core.monitor.refresh()
        if backend.snapshot.wants_key:
            key = "Authorization" in core.client.own_headers
            raise SetupError(
                "the server refuses --upstream-key" if key else "the server needs --upstream-key"
            )
        listed = list(backend.models or ())
        if model is None and not listed:
            raise SetupError("the server lists no model; load one, or name one with --model")
        # One that has a policy is a chat model, where the first listed might only embed.
        with_policy = (m for m in listed if core.policies.library.policy_for(m).name)
        model = model or next(with_policy, listed[0])
        request = await core.pipeline.request(CHAT, {"model": model})
    except ApiError as error:
        raise SetupError(error.message) from None
    try:
        await core.pipeline.ask(model, chat() | {"max_tokens": 1})
    except ApiError as error:
        hint = " Give its key with --upstream-key." * (error.status in (401, 403))
        cause = " ".join(error.message.split())[:200]
        raise SetupError(f"{model} did not answer ({error.status}): {cause}{hint}") from None
    return request


async def result_of(check: Callable[[], Awaitable[Result]]) -> Result:
    try:
        return await check()
    except Decided as decided:
        return decided.result
    except ApiError as error:
        if genai.is_validation_error(error.message):
            return Result("broken", f"HTTP {error.status}: {_PIPELINE_ERROR}")
        temporary = error.status > 500 or error.status == 429
        return Result("inconclusive" if temporary else "broken", f"HTTP {error.status}")


async def _run(name: str, subject: Subject, check: Callable[[], Awaitable[Result]]) -> Result:
    subject.overruled.clear()
    if name != "sane_output" and subject.results["sane_output"].verdict == "broken":
        return Result("inconclusive", "the output is not text")
    result = await result_of(check)
    if name in subject.overruled and (name != "max_tokens" or result.verdict != "works"):
        return Result("inconclusive", "the policy sets it")
    overruled = subject.overruled & {"temperature", "seed"}
    if result.verdict == "broken" and name in SAMPLED and overruled:
        return Result("inconclusive", f"the policy sets the {min(overruled)}")
    return result


def _remedy(
    settings: Settings, request: Request, name: str, bare: Subject, guarded: Subject
) -> str | None:
    result, backend = guarded.results[name], guarded.backend
    if result.verdict != "broken":
        fixed = result.verdict == "works" and bare.results[name].verdict == "broken"
        return "sampleguard fixes this." if fixed else None
    if _PIPELINE_ERROR in result.evidence and not backend.known:
        return "The server hands values straight to a pipeline: use --backend genai."
    kind = _FINDINGS.get(name)
    if finding := result.finding or (kind and Finding(kind, "confirmed", "")):
        return remedy(settings, backend, guarded.model, request.profile, finding)
    if name in backend.apis[CHAT.name]:
        return f"{backend.title} ignores this. Callers are told in X-Sampleguard-Ignored."
    return "No proxy can fix this. Report it to the server's maintainers, with this table."
