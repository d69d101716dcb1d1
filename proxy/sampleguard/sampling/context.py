"""Refuses a prompt that cannot fit the model's context, for a server that would try it anyway."""

from sampleguard.codec import Json, encode
from sampleguard.errors import refusal
from sampleguard.policy import Policy
from sampleguard.sampling import tokens
from sampleguard.sampling.draft import Draft

_TEMPLATES_OWN_TOKENS = 1024


def may_overflow(body: Json, policy: Policy) -> bool:
    """Whether a body is worth counting. A token takes at least a byte."""
    limit = policy.settings.context
    return limit is not None and len(encode(body)) + _TEMPLATES_OWN_TOKENS > limit


def check(draft: Draft, prompt: str | None) -> None:
    """`prompt` is the rendered conversation, where the template is at hand."""
    limit = draft.policy.settings.context
    if limit is None or not may_overflow(draft.body, draft.policy):
        return
    field = draft.api.prompt_field
    count = tokens.count(draft.body, prompt, draft.profile.tokenizer)
    if count.at_least > limit:
        # Agents look for OpenAI's wording, and compact the conversation when they find it.
        message = (
            f"This model's maximum context length is {limit} tokens. However, your {field} "
            f"resulted in {count.tokens} tokens. Please reduce the length of the {field}."
        )
        note = "" if count.exact else " The count is an estimate."
        raise refusal(field, message + note, "context_length_exceeded")
