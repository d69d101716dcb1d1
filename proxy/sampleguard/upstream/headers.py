"""Which headers cross the proxy."""

from multidict import CIMultiDict, MultiMapping

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_ABOUT_THE_BYTES = frozenset(
    {
        "content-length",
        "content-encoding",
        "content-md5",
        "content-digest",
        "accept-encoding",
        "etag",
    }
)
_BOTH = _HOP_BY_HOP | _ABOUT_THE_BYTES


def end_to_end(headers: MultiMapping[str], *, same_body: bool = True) -> CIMultiDict[str]:
    """Repeated headers stay repeated. Those that describe a body go only with that very body."""
    passed = CIMultiDict(headers)
    names = ",".join(passed.popall("Connection", ())).replace(" ", "").split(",")
    names += (_HOP_BY_HOP if same_body else _BOTH).intersection(map(str.lower, passed))
    for name in names:
        passed.popall(name, None)
    return passed
