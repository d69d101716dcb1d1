"""A folder of links to a model's files, with a generation_config.json that lets it sample."""

import json
import shutil
import sys
from pathlib import Path

from yarl import URL

from sampleguard.models.model_files import CONFIG
from sampleguard.upstream.address import Address


def make(source: Path, target: Path) -> None:
    """Raises OSError, or ValueError if the model's own file is damaged."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    for file in source.iterdir():
        if file.name != CONFIG:
            (target / file.name).symlink_to(file.absolute())
    (target / CONFIG).write_text(with_sampling(source / CONFIG), encoding="utf-8")


def with_sampling(file: Path) -> str:
    config = json.loads(file.read_bytes()) if file.exists() else {}
    return json.dumps(dict(config, do_sample=True), indent=2, ensure_ascii=False) + "\n"


def server_sees(address: Address, path: Path) -> bool:
    """Whether the server runs as our user on this machine, and finds this very file at `path`.

    A loopback port may also belong to a tunnel or a container's forwarder, which are not Python.
    """
    import psutil

    port = URL(address.root).port
    try:
        sockets = psutil.net_connections("tcp") if address.is_local else []
        listening = (it for it in sockets if it.status == "LISTEN" and it.laddr[1:] == (port,))
        if not (pid := next((it.pid for it in listening if it.pid), None)):
            return False
        server = psutil.Process(pid)
        is_python = "python" in Path(server.exe()).name.lower()
        theirs = Path(f"/proc/{pid}/root{path.resolve()}") if sys.platform == "linux" else path
        same_user = server.username() == psutil.Process().username()
        return is_python and same_user and theirs.samefile(path)
    except (psutil.Error, OSError):
        return False
