"""A caller's values and a policy, turned into a plan and the list of what was changed."""

from sampleguard.sampling.plan import Plan, Request
from sampleguard.sampling.planner import as_asked, make_plan

__all__ = ["Plan", "Request", "as_asked", "make_plan"]
