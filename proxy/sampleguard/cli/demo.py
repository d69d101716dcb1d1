from pathlib import Path

from sampleguard.errors import SetupError
from sampleguard.settings import Settings


def demo(
    *, model: Path | None = None, device: str = "CPU", listen: str | None = None, once: bool = False
) -> None:
    """Run a real OpenVINO GenAI model, bare and behind the proxy, side by side.

    Parameters
    ----------
    model
        Your own OpenVINO model folder or GGUF file, in place of SmolLM2-135M-Instruct.
    device
        An OpenVINO device, such as GPU for an Arc.
    listen
        HOST:PORT for the proxy. Unset: 127.0.0.1:8400, or any free port with --once.
    once
        Exit after the comparison.
    """
    from sampleguard.server import process

    try:
        from sampleguard.demo import show
    except ImportError as error:
        hint = "in the checkout, run: pip install '.[demo]'"
        raise SetupError(f"the demo needs {error.name}; {hint}") from None
    listen = listen or ("127.0.0.1:0" if once else Settings.listen)
    process.run(show.demo(model, device, listen, once=once), "error")
