"""Warnings for the operator. Each is logged once."""

from typing import Any

import structlog

from sampleguard.backends import Backend, genai
from sampleguard.errors import ApiError
from sampleguard.models.profile import Profile
from sampleguard.sampling import Plan
from sampleguard.upstream.address import Address
from sampleguard.upstream.monitor import UNKNOWN, Monitor

log = structlog.get_logger()


class Warnings:
    def __init__(self, monitor: Monitor, address: Address) -> None:
        self._monitor = monitor
        self._address = address
        self._said: set[tuple[str, ...]] = set()

    def server_found(self, backend: Backend) -> None:
        log.info(
            "server found",
            backend=backend.name,
            version=backend.version,
            url=f"{self._address}{backend.prefix}",
            models=None if backend.models is None else list(backend.models)[:64],
        )
        if backend.snapshot.wants_key:
            self._once("the server wants a key; give --upstream-key so that the canary can run")
        elif backend.models is None:
            self._once("the server has no list of models; if requests fail, check --upstream")

    def profile_made(self, backend: Backend, model: str, profile: Profile) -> None:
        if model == UNKNOWN:
            return
        policy = profile.policy
        for warning in profile.warnings:
            self._once(warning, model=model)
        if policy.name:
            self._once("model", level="info", model=model, policy=policy.name)
        elif policy.plain.defaults.given:
            self._once("model", level="info", model=model, policy="none; it has its own defaults")
        else:
            self._once(
                "model has no policy; it gets seeds and protection, but no defaults",
                model=model,
                remedy=(
                    "If it is a known model under another name, save the two lines "
                    f"`match: {model}` and `extends: NAME` as a .yaml file in the --policies "
                    "folder. `sampleguard policy list` has the names. Or give --models."
                ),
            )

    def planned(self, plan: Plan) -> None:
        policy, backend = plan.request.policy, plan.request.backend
        rules = policy.rules(thinks=plan.mode.thinks)
        model = self._monitor.name_of(plan.request.model)
        if plan.sampling.greedy and rules.warn_on_greedy:
            self._once(
                "the publisher warns that this model loops under greedy decoding; "
                "callers who ask for it still get it",
                model=model,
            )
        reasoning = policy.settings.reasoning
        dropped = reasoning.form.special_tokens and backend.skips_special_tokens
        read = backend.dialect(plan.request.model).reads_tokens_of
        if plan.mode.thinks and dropped and read != reasoning.format:
            self._once(
                "the server drops the special tokens that end this model's reasoning, "
                "so reasoning stays in the content",
                model=model,
                remedy="Leave thinking off, or use a server that keeps special tokens.",
            )
        if policy.fault:
            self._once("the policy's budget is not used", model=model, cause=policy.fault[1])

    def failed(self, error: ApiError) -> None:
        backend = self._monitor.backend
        if backend and not backend.known and genai.is_validation_error(error.message):
            self._once("the server failed with OpenVINO GenAI's own error; use --backend genai")

    def _once(self, event: str, level: str = "warning", **fields: Any) -> None:
        if (key := (event, *fields.values())) not in self._said:
            self._said.add(key)
            getattr(log, level)(event, **fields)
