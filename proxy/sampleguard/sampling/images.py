"""Images, for a server that fails on one that it cannot read."""

from sampleguard.sampling.draft import Draft


def check(draft: Draft) -> None:
    """Repair or refuse the request's images, and make image tags in its text harmless."""
