"""Whether the model was exported rightly, by its files and by the server's count of tokens."""

import asyncio
from pathlib import Path

from sampleguard.checks.subject import GREEDY, Result, Subject, chat
from sampleguard.child import ChildFailed
from sampleguard.models.export import faults_in, is_export, tokenizer_remedy
from sampleguard.models.vocabulary import Vocabulary
from sampleguard.watch.findings import Finding

NO_FOLDER = "it needs the model's OpenVINO folder; give --models"
# Tokenizers differ in how they split marks, digits and line breaks, and not words.
_BASE, _WORDS = "Hi", "Hi antidisestablishmentarianism quizzically"
_MARKS = "Hi" + ":\n\n- well-known.\n- user_id = f(x);\n- 123456" * 4


async def export(subject: Subject) -> Result:
    folder, backend = subject.request.profile.folder, subject.request.backend
    if not (folder and is_export(folder)):
        return Result("inconclusive", NO_FOLDER)
    try:
        evidence, remedy = await faults_in(folder, uses_baked_template=backend.bakes_template)
    except ChildFailed as failure:
        return Result("inconclusive", f"its files could not be read: {failure}")
    if not evidence and (evidence := await _split_otherwise(subject, folder)):
        remedy = f"{tokenizer_remedy(folder)} Then load the model again."
    if not evidence:
        return Result("works", "its files show no known fault")
    return Result("broken", evidence, Finding("bad_export", "confirmed", evidence, remedy=remedy))


async def _split_otherwise(subject: Subject, folder: Path) -> str:
    """A server may rebuild the tokenizer as it loads it, or use a converted copy that is older."""
    try:
        vocabulary = await asyncio.to_thread(Vocabulary, folder)
    except (OSError, ValueError):
        return ""
    texts = _BASE, _WORDS, _MARKS
    ours = [len(vocabulary.encode(text)) for text in texts]
    theirs = [
        (await subject.ask(GREEDY | chat(t) | {"max_tokens": 1})).prompt_tokens for t in texts
    ]
    _, words, marks = (count - theirs[0] + ours[0] for count in theirs)
    if words != ours[1] or abs(marks - ours[2]) <= 2:
        return ""
    return f"The server splits a text into {marks} tokens, and its tokenizer.json into {ours[2]}."
