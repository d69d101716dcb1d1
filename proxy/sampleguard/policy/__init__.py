"""Policy files: their schema, reading them, and matching a served name to one."""

from sampleguard.policy.library import Library
from sampleguard.policy.reading import PolicyError
from sampleguard.policy.resolved import NO_POLICY, Policy

__all__ = ["NO_POLICY", "Library", "Policy", "PolicyError"]
