"""Refuses a prompt that cannot fit the model's context, for a server that would try it anyway."""

from sampleguard.sampling.draft import Draft


def check(draft: Draft, prompt: str | None) -> None:
    """`prompt` is the rendered conversation, where the template is at hand."""
