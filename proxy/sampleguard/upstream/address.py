"""The server's address, as people type it."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from yarl import URL

from sampleguard.errors import ApiError, SetupError

_LOCAL = ("localhost", "127.0.0.1", "0.0.0.0", "::", "::1")
_PARENT = re.compile(r"[/\\]\.\.([/\\;\s]|$)")
_PASTED_ROUTE = re.compile(r"(?<=/v[13])/(chat/completions|completions|responses|messages|models)$")


@dataclass(frozen=True)
class Address:
    root: str
    """The URL without the API's prefix."""
    prefix: str | None
    """The prefix that was typed, if one was."""

    @classmethod
    def parse(cls, typed: str) -> "Address":
        typed = typed.strip()
        try:
            url = URL(typed if "://" in typed else f"http://{typed}")
            sound = url.scheme in ("http", "https") and url.port and not url.query_string
        except ValueError:
            sound = False
        if "@" in typed:
            raise SetupError("--upstream may not hold a user or password; use --upstream-key")
        if not sound or not re.fullmatch(r"[\w.:%-]+", url.raw_host or ""):
            raise SetupError(
                f"--upstream must be a URL such as http://localhost:8000, not {typed!r}"
            )
        path = _PASTED_ROUTE.sub("", url.raw_path.rstrip("/"))
        prefix = path[-3:] if path.endswith(("/v1", "/v3")) else None
        return cls(f"{url.origin()}{path.removesuffix(prefix or '')}", prefix)

    @property
    def is_local(self) -> bool:
        return URL(self.root).host in _LOCAL

    @property
    def key(self) -> str:
        """Names the server in a file's name. All spellings of this machine give the same one."""
        url = URL(self.root)
        return quote(
            f"{'localhost' if self.is_local else url.host}-{url.port}{url.path.rstrip('/')}",
            safe="",
        )

    def is_at(self, listening: str) -> bool:
        """Whether this plainly names a listener on this machine, given by its URL."""
        there, here = URL(self.root), URL(listening)
        same_host = there.host == here.host or (self.is_local and here.host in _LOCAL)
        return same_host and there.port == here.port

    def url(self, target: str) -> URL:
        """Joined as text: a URL library would re-encode the target, or take `//x` for a host."""
        if self.root.count("/") > 2 and _PARENT.search(unquote(unquote(target.partition("?")[0]))):
            # On a gateway, this would leave the server's own path for another application's.
            raise ApiError(400, "A path may not hold `..`.", code="invalid_path")
        return URL(self.root + target, encoded=True)

    def __str__(self) -> str:
        return self.root
