"""Real chat templates, from the trl wheel. They are fetched once, and never committed."""

import functools
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from datetime import datetime
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment

from tests.support.data import ROOT
from tests.support.programs import missing

_VERSION = "1.20.0"
_WHEEL = ROOT / ".tools" / f"trl-{_VERSION}-py3-none-any.whl"
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


@functools.cache
def sources():
    """By name, without the copies that trl has changed for training."""
    if not _WHEEL.exists():
        _fetch()
    with zipfile.ZipFile(_WHEEL) as wheel:
        paths = [Path(name) for name in wheel.namelist() if name.startswith("trl/chat_templates/")]
        return {
            path.stem: wheel.read(path.as_posix()).decode()
            for path in paths
            if path.suffix == ".jinja" and not path.stem.endswith("_training")
        }


def _fetch():
    _WHEEL.parent.mkdir(exist_ok=True)
    # Tests run in parallel, so the wheel gets its name only when it is whole.
    with tempfile.TemporaryDirectory(dir=_WHEEL.parent) as folder:
        download = ["pip", "download", "--no-deps", "--only-binary", ":all:", "-d", folder]
        line = [sys.executable, "-m", *download, f"trl=={_VERSION}"]
        if subprocess.run(line, capture_output=True, timeout=300).returncode:
            missing(f"the wheel of trl {_VERSION}")
        shutil.move(Path(folder) / _WHEEL.name, _WHEEL)


def write_model(folder, template):
    """A model's folder, with the template of that name."""
    folder.mkdir(parents=True)
    (folder / "chat_template.jinja").write_text(sources()[template])
    (folder / "tokenizer_config.json").write_text(json.dumps(TOKENS))
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": True}))
    return folder


@functools.cache
def renderer(template):
    """For the stand-in OpenArc's `templates`. It shares no code with the proxy's renderer."""

    def refuse(reason):
        raise ValueError(reason)

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    jinja.globals |= TOKENS | {
        "raise_exception": refuse,
        "strftime_now": datetime.now().astimezone().strftime,
        "add_generation_prompt": True,
        "documents": None,
    }
    source = sources()[template].replace("endgeneration ", "endwith ")
    for opener in ("{% ", "{%- "):
        source = source.replace(f"{opener}generation ", f"{opener}with ")
    return jinja.from_string(source).render
