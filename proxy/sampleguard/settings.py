"""What an operator can set. Each field is a flag of `serve`, and its docstring the flag's help."""

import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from cyclopts import Parameter

from sampleguard.errors import SetupError

Kind: TypeAlias = Literal[
    "auto", "openarc", "ovms", "genai", "llama.cpp", "vllm", "ollama", "generic"
]


RECALL_TOKENS = 4096


@dataclass(frozen=True, kw_only=True)
class Settings:
    upstream: str
    """The inference server's URL."""
    listen: str = "127.0.0.1:8400"
    """HOST:PORT to listen on."""
    allow_host: tuple[str, ...] = ()
    """A further Host name to accept, on loopback in front of Ollama. Repeatable; * is any."""
    backend: Kind = "auto"
    """The kind of server. Only genai is never found by itself."""
    policies: Path | None = None
    """A folder of policy files, laid over the bundled ones and reloaded when it changes."""
    models: Path | None = None
    """OpenArc's folder, its config file or OVMS's, or a folder of folders named as the models."""
    upstream_key: str | None = None
    """The server's API key, for the proxy's own requests only."""
    observe: bool = False
    """Change nothing, and report what would be changed."""
    strict: bool = False
    """Refuse a request with a field that would have no effect."""
    translate: bool = False
    """Serve Responses and Messages by way of chat, even on a server that has those routes."""
    no_canary: bool = False
    """Send no test generations, and so refuse and cure no model."""
    reload_unloaded: Annotated[bool, Parameter(negative="--no-reload-unloaded")] = True
    """On OpenArc, load a model again if it is dropped or hung, and cure one that is broken."""
    concurrency: int | None = None
    """Generations at a time for each model; 0 is no limit. Unset: 1 on OpenArc, else no limit."""
    on_disconnect: Literal["cancel", "drain"] | None = None
    """What becomes of a generation whose caller leaves. Unset: cancel, if the server can."""
    store: str | None = None
    """A file or a valkey:// URL for pinned answers. Unset: a file under ~/.local/state."""
    store_max_days: float = 365
    """The age at which a pinned answer is forgotten."""
    store_max_mib: int = 1024
    """The size at which a file of pinned answers loses its oldest."""
    admin_listen: str | None = None
    """HOST:PORT to which /metrics and /sampleguard/ move."""
    max_body_mib: int = 64
    """The largest generation request, after decompression."""
    max_total_body_mib: int = 160
    """All bodies that are held at once. They take about four times this in memory."""
    max_requests: int = 4096
    """Requests under way at once, waiting ones included."""
    max_waiting: int = 512
    """Requests in the queue."""
    timeout: float = 600
    """Seconds of silence allowed from the server, on top of an allowance for the request's size."""
    max_timeout: float = 7200
    """Seconds of silence allowed from the server, however large the request."""
    caller_timeout: float = 60
    """Seconds for which a caller may stop sending, or stop reading."""
    shutdown_timeout: float = 30
    """Seconds that open requests get to finish after SIGTERM."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """At debug, the log holds the server's error bodies, which may echo a prompt."""

    @property
    def mode(self) -> str:
        return "observe" if self.observe else "guard"

    def silence_allowed(self, body_bytes: int) -> float:
        """The slowest server that is not taken for stalled reads 100 bytes of prompt a second."""
        return self.timeout + body_bytes / 100

    def drains(self, server_cancels: bool) -> bool:
        """Whether a generation that nobody wants any more is read to its end, and not dropped."""
        return self.on_disconnect == "drain" if self.on_disconnect else not server_cancels

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            zero_will_do = field.name in ("concurrency", "max_waiting", "shutdown_timeout")
            if type(value) in (int, float) and not (
                0 < value < math.inf or (value == 0 and zero_will_do)
            ):
                wanted = "0 or more" if zero_will_do else "above 0"
                raise SetupError(f"--{field.name.replace('_', '-')} must be {wanted}, not {value}")
        if self.upstream_key and not (
            self.upstream_key.isascii() and self.upstream_key.isprintable()
        ):
            raise SetupError("--upstream-key holds a line break or a character that no header can")


def state_folder() -> Path:
    # Unlike Path's, this expanduser does not raise for a user who has no home.
    home = os.path.expanduser(os.environ.get("XDG_STATE_HOME") or "~/.local/state")  # noqa: PTH111
    return Path(home).absolute() / "sampleguard"
