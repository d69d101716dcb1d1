"""Faults that the files of an OpenVINO export show, each with its remedy.

Reading a large tokenizer takes much memory and holds up other threads, so that runs in a child.
"""

import contextlib
import html
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from sampleguard.child import answer, ask_child
from sampleguard.codec import Json, as_object
from sampleguard.errors import SetupError
from sampleguard.models.chat_template import ChatTemplate, TemplateError
from sampleguard.models.model_files import CONFIG, in_folder
from sampleguard.models.vocabulary import Vocabulary

LANGUAGE_MODELS = ("openvino_model.xml", "openvino_language_model.xml")
_CONVERT = "`convert_tokenizer {0} --with-detokenizer -o {0}`"
_RELOAD = "Then load the model again."


def is_export(folder: Path | None) -> bool:
    return bool(folder and any((folder / name).is_file() for name in LANGUAGE_MODELS))


async def faults_in(folder: Path, *, uses_baked_template: bool) -> tuple[str, str]:
    """The evidence and the remedy, both empty for a sound export. Raises ChildFailed."""
    found = await ask_child(__name__, {"folder": str(folder), "baked": uses_baked_template})
    return " ".join(found), " ".join([*found.values(), _RELOAD]) if found else ""


def check_comparable(served: Path | None, other: Path) -> None:
    """Raises SetupError unless both are exports of one model, as far as their files show."""
    if not is_export(other):
        raise SetupError(f"--reference {other} is not the folder of an OpenVINO model")
    if not served:
        raise SetupError("--reference needs the served model's own folder too; give --models")
    try:
        ours, theirs = _shape(served), _shape(other)
        same_tokens = Vocabulary(served).names == Vocabulary(other).names
    except (OSError, ValueError) as error:
        raise SetupError(
            f"--reference needs config.json and tokenizer.json in both: {error}"
        ) from None
    if not same_tokens:
        raise SetupError(f"--reference {other} has another vocabulary")
    if ours != theirs:
        raise SetupError(f"--reference {other} is another model: {theirs}, not {ours}")


def tokenizer_remedy(folder: Path) -> str:
    return (
        f'Put the publisher\'s own tokenizer.json in {folder}, set "tokenizer_class" to '
        '"PreTrainedTokenizerFast" in tokenizer_config.json there, and run '
        f"{_CONVERT.format(shlex.quote(str(folder)))} where you export models."
    )


def _shape(folder: Path) -> str:
    config = as_object(json.loads((folder / "config.json").read_bytes()))
    text = as_object(config.get("text_config")) or config
    return f"{text.get('num_hidden_layers')} layers of width {text.get('hidden_size')}"


def _faults(folder: Path, *, baked: bool) -> Iterator[tuple[str, str]]:
    for xml in sorted(folder.glob("openvino_*.xml")):
        spans = re.findall(rb'offset="(\d+)" size="(\d+)"', xml.read_bytes())
        needed, data = max((int(a) + int(b) for a, b in spans), default=0), xml.with_suffix(".bin")
        if (size := data.stat().st_size if data.exists() else 0) < needed:
            evidence = f"{data.name} is cut short: it has {size:,} of {needed:,} bytes."
            yield evidence, f"Download or export {data.name} again."
    files, vocabulary = in_folder(folder), None
    with contextlib.suppress(OSError, ValueError):
        vocabulary = Vocabulary(folder)
    if not (folder / CONFIG).exists():
        yield f"It has no {CONFIG}.", f"Copy the publisher's {CONFIG} into {folder}."
    elif vocabulary and files.template and files.config:
        yield from _end_of_turn(files.config, files.template, vocabulary)
    if baked and files.template and _baked_differs(folder, files.template.source):
        evidence = "chat_template.jinja differs from the template in openvino_tokenizer.xml."
        yield evidence, f"Run {_CONVERT.format(shlex.quote(str(folder)))}."
    if vocabulary and (share := _unreachable(vocabulary)) > 0.05:
        evidence = f"Its tokenizer splits up {share:.0%} of the tokens that the model writes whole."
        yield evidence, tokenizer_remedy(folder)


def _end_of_turn(
    config: Json, template: ChatTemplate, vocabulary: Vocabulary
) -> Iterator[tuple[str, str]]:
    """A turn may end otherwise when it is the last, and some end only by the next one's opener."""
    turns = [{"role": role, "content": f"{role}-text"} for role in ("user", "assistant", "user")]
    try:
        within = template.render({"messages": turns})
        last = template.render({"messages": turns[:2], "add_generation_prompt": False})
    except TemplateError:
        return
    after = (
        each.partition("assistant-text")[2].partition("user-text")[0] for each in (within, last)
    )
    marks, last_marks = (
        [t for t in vocabulary.encode(it) if t in vocabulary.added] for it in after
    )
    given = config.get("eos_token_id")
    ends = given if isinstance(given, list) else [given]
    if given is not None and marks and not {*marks, *last_marks[:1]}.intersection(ends):
        mark = vocabulary.added[marks[0]]
        evidence = f"Its template ends a turn with {mark}, which is no eos_token_id."
        yield evidence, f'Set `"eos_token_id": {json.dumps([*ends, marks[0]])}` in its {CONFIG}.'


def _baked_differs(folder: Path, source: str) -> bool:
    """Without chat_template.jinja, a sound vision export has two templates, and bakes either."""
    xml = folder / "openvino_tokenizer.xml"
    if not (xml.exists() and (folder / "chat_template.jinja").exists()):
        return False
    baked = re.search(r'<chat_template value="([^"]*)"', xml.read_text("utf-8"))
    return bool(baked and html.unescape(baked[1]).split() != source.split())


def _unreachable(vocabulary: Vocabulary) -> float:
    """In a sound byte-level tokenizer, the text of a token encodes as that token."""
    if not vocabulary.is_byte_level or vocabulary.encode("a") != [vocabulary.names.get("a")]:
        return 0
    sample = [each for each in vocabulary.by_bytes().items() if each[0].isascii()][::20]
    return sum(len(vocabulary.encode(text.decode())) > 1 for text, _ in sample) / len(sample)


if __name__ == "__main__":
    answer(lambda asked: dict(_faults(Path(asked["folder"]), baked=asked["baked"])))
