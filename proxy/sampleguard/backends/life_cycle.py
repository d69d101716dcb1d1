"""How a kind of server treats its models, its generations and its connections."""


class LifeCycle:
    ready_path: str | None = None
    """A path that answers 503 until it can generate, if its other routes answer before that."""
    unloads: bool = False
    """A failed generation takes the model away, and it lists only the models that are loaded."""
    load_path: str = ""
    unload_path: str = ""
    """The routes by which an operator loads and unloads a model, if the proxy may do so too."""
    name_in_loads: str = ""
    """The field of those requests that names the model."""
    concurrency: int | None = None
    cancels: bool = True
    cancels_only_streams: bool = False
    """It sees that a caller has left only in a stream, and only once it has written some text."""
    may_sleep: bool = False
    """It may list a model that it unloaded when idle, or for another. Any request loads that."""
    closes_after_failure: bool = False
    """It closes a connection just after a failed reply, without having said that it would."""
    closes_after_stream: bool = False
    """It does the same after every stream."""
    checks_host: bool = False
    """While it listens on loopback, it refuses a request whose Host is not a local name."""

    def reload_command(self, model: str) -> str:
        """What an operator runs to load again a model that is loaded, if there is a command."""
        return ""
