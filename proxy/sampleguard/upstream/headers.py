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
# aiohttp reads a byte that is not UTF-8 as a surrogate, and drops that when it writes the header.
_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def end_to_end(headers: MultiMapping[str], *, same_body: bool = True) -> CIMultiDict[str]:
    """Repeated headers stay repeated. Those that describe a body go only with that very body."""
    passed = CIMultiDict(headers)
    names = ",".join(passed.popall("Connection", ())).replace(" ", "").split(",")
    names += (_HOP_BY_HOP if same_body else _BOTH).intersection(map(str.lower, passed))
    for name in names:
        passed.popall(name, None)
    if not "".join(passed.values()).isascii():
        return CIMultiDict((name, value.translate(_LATIN_1)) for name, value in passed.items())
    return passed


def cors_in(headers: MultiMapping[str]) -> dict[str, str]:
    return {
        str(n): value for n, value in headers.items() if n.lower().startswith("access-control-")
    }
