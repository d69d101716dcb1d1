"""Runs every check bare and behind the proxy, and says what to do about each failure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sampleguard.apis import CHAT
from sampleguard.backends import Backend
from sampleguard.checks.recall import doubling
from sampleguard.checks.subject import Result, Subject
from sampleguard.checks.table import CHECKS, PIPELINE_ERROR, Check
from sampleguard.codec import Json
from sampleguard.core import Core
from sampleguard.doctor.subject import Bare, Guarded
from sampleguard.errors import ApiError, SetupError
from sampleguard.models.export import check_comparable
from sampleguard.sampling import Request
from sampleguard.settings import Settings
from sampleguard.watch.remedies import remedy

_SAMPLED = ("randomness", "temperature", "seed", "top_k", "top_p", "min_p", "greedy")


@dataclass(frozen=True)
class Row:
    name: str
    bare: Result
    guarded: Result
    remedy: str | None


@dataclass(frozen=True)
class Report:
    backend: Backend
    model: str
    policy: str | None
    checks: list[Row]

    @property
    def failed(self) -> bool:
        return any(CHECKS[it.name].decides and it.guarded.verdict == "broken" for it in self.checks)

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
                    "measured": check.bare.measured | check.guarded.measured,
                    "remedy": check.remedy,
                }
                for check in self.checks
            ],
        }


async def examine(
    core: Core,
    model: str | None,
    tokens: int,
    say: Callable[[str], None],
    *,
    spare: bool = True,
    only: Sequence[str] = (),
    other_export: Path | None = None,
) -> Report:
    """`say` is told of each check as it starts. Raises SetupError if there is nothing to test."""
    if unknown := [name for name in only if name not in CHECKS]:
        raise SetupError(f"there is no check {unknown[0]!r}; there are {', '.join(CHECKS)}")
    request, send = await reach(core, model), core.pipeline.probe
    if other_export:
        check_comparable(request.profile.folder, other_export)
    plain = Subject(request, send, lengths=doubling(tokens), other_export=other_export, say=say)
    bare = Bare(request, send, say=say, spare=spare)
    guarded = Guarded(request, send, say=say, bare=bare)
    wanted = {*only, *(needed for name in only for needed in CHECKS[name].needs)} or {*CHECKS}
    wanted |= {"reference"} if other_export else set()
    checks, rows = [it for it in CHECKS.values() if it.name in wanted and it.applies(plain)], []
    if not checks:
        raise SetupError(f"the check {only[0]} does not apply to {request.model}")
    for at, check in enumerate(checks, 1):
        say(f"[{at}/{len(checks)}] {check.name}")
        if check.of_model:
            without = behind = await check.judge(plain)
            bare.results[check.name] = guarded.results[check.name] = behind
        elif check.name != "greedy":
            without, behind = await _run(check, bare), await _run_guarded(check, guarded)
        else:  # It is safe behind the proxy, if anywhere, so it goes there first.
            behind, without = await _run_guarded(check, guarded), await _run(check, bare)
        advice = _remedy(core.settings, request, check.name, without, behind)
        rows.append(Row(check.name, without, behind, advice))
    rows.sort(key=lambda row: not CHECKS[row.name].decides)
    return Report(request.backend, request.model, request.policy.name, rows)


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
        await Subject(request, core.pipeline.probe).ask({"max_tokens": 1})
    except ApiError as error:
        hint = " Give its key with --upstream-key." * (error.status in (401, 403))
        cause = " ".join(error.message.split())[:200]
        raise SetupError(f"{model} did not answer ({error.status}): {cause}{hint}") from None
    return request


async def _run(check: Check, subject: Subject) -> Result:
    if (sane := subject.results.get("sane_output")) and sane.verdict == "broken":
        return Result("inconclusive", "the output is not text")
    return await check.judge(subject)


async def _run_guarded(check: Check, subject: Guarded) -> Result:
    subject.overruled.clear()
    result, name = await _run(check, subject), check.name
    overruled = subject.overruled & {"temperature", "seed"}
    if name in subject.overruled and (name != "max_tokens" or result.verdict != "works"):
        result = Result("inconclusive", "the policy sets it")
    elif result.verdict == "broken" and name in _SAMPLED and overruled:
        result = Result("inconclusive", f"the policy sets the {min(overruled)}")
    subject.results[name] = result
    return result


def _remedy(
    settings: Settings, request: Request, name: str, bare: Result, guarded: Result
) -> str | None:
    backend = request.backend
    if guarded.verdict != "broken":
        fixed = guarded.verdict == "works" and bare.verdict == "broken"
        return "sampleguard fixes this." if fixed else None
    if PIPELINE_ERROR in guarded.evidence and not backend.known:
        return "The server hands values straight to a pipeline: use --backend genai."
    if finding := guarded.finding:
        finding.seeded = True  # The proxy gave the seeds, unless the policy says not to.
        return remedy(settings, backend, request.model, request.profile, finding)
    if name in backend.apis[CHAT.name]:
        return f"{backend.title} ignores this. Callers are told in X-Sampleguard-Ignored."
    return "No proxy can fix this. Report it to the server's maintainers, with this table."
