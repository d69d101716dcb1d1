import contextlib
import gc
import subprocess

import aiohttp
import hypothesis
import pytest
import structlog.testing

from sampleguard.server.app import running
from sampleguard.settings import Settings
from tests.support.callers import Caller
from tests.support.programs import missing, valkey_server
from tests.support.servers import Server
from tests.support.sick import Sick

phases = set(hypothesis.Phase) - {hypothesis.Phase.explain}
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, phases=phases
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def log():
    """What the proxy logs. A fault that it would survive must still fail the test."""
    with structlog.testing.capture_logs() as lines:
        yield lines
    assert not [line for line in lines if line.get("exc_info")]


@pytest.fixture(autouse=True)
def state_home(monkeypatch, tmp_path):
    """No test touches the answers that a developer has pinned."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture(params=["sqlite", pytest.param("valkey", marks=pytest.mark.real)])
def store(request, tmp_path):
    """A value for --store, of each kind."""
    if request.param == "sqlite":
        yield str(tmp_path / "answers.sqlite")
    else:
        with valkey_server(tmp_path) as valkey:
            yield f"valkey://127.0.0.1:{valkey.port}"


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def session(stack):
    connector = aiohttp.TCPConnector(limit=0)
    return await stack.enter_async_context(aiohttp.ClientSession(connector=connector))


@pytest.fixture
def server(stack):
    """Starts a stand-in server."""

    async def start(*arguments, **options):
        started = await Server(*arguments, **options).start()
        stack.push_async_callback(started.stop)
        return started

    return start


@pytest.fixture
def proxy(stack, session, tmp_path_factory):
    """Starts a proxy on a real socket, and returns a caller of it. `policy` is a file's text."""

    async def start(upstream, policy=None, model=None, **settings):
        if policy:
            settings["policies"] = tmp_path_factory.mktemp("policies")
            (settings["policies"] / "mine.yaml").write_text(policy)
        url = getattr(upstream, "url", upstream)
        settings = {"listen": "127.0.0.1:0", "no_canary": True, "shutdown_timeout": 0} | settings
        started = await stack.enter_async_context(running(Settings(upstream=url, **settings)))
        caller = Caller(
            session, started.url, model or (getattr(upstream, "models", 0) or ["smol"])[0]
        )
        caller.proxy = started
        return caller

    return start


@pytest.fixture
def pair(server, proxy):
    """Starts a stand-in server with one model, and a proxy in front of it."""

    async def start(kind="generic", model="smol", script=None, **settings):
        upstream = await server(kind, [model], script)
        return upstream, await proxy(upstream, **settings)

    return start


@pytest.fixture
def sick(server, tmp_path):
    """Starts an OpenArc whose model needs a cure, and returns it as a `Sick`."""

    async def start(*arguments, **options):
        return Sick(await server("openarc", []), tmp_path, *arguments, **options)

    return start


@pytest.fixture(scope="session")
def smollm2():
    """The demo's model, as a GGUF file."""
    try:
        from sampleguard.demo.model import default_model

        return default_model()
    except Exception as error:
        missing(f"SmolLM2 in OpenVINO GenAI ({error})")


@pytest.fixture(scope="session")
def engine(smollm2):
    from sampleguard.demo.engine import Engine

    return Engine(smollm2)


@pytest.fixture
async def pipeline(engine, stack):
    """The URL of the demo's bare server, over a real pipeline."""
    from sampleguard.demo.bare import BareServer

    return await stack.enter_async_context(BareServer(engine, "SmolLM2-135M-Instruct").running())


def pytest_collection_finish():
    """Most of a short test's time would go to collecting garbage among the imported modules."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the tests that start a process")


@pytest.fixture(autouse=True)
def _quick(request, monkeypatch):
    if request.config.getoption("--quick"):
        monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.skip("starts a process"))
