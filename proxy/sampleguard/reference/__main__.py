"""Reads a server's replies under a folder's model. checks/reference.py makes the request."""

from pathlib import Path

from sampleguard.child import answer
from sampleguard.codec import Json
from sampleguard.models.vocabulary import Vocabulary
from sampleguard.reference.fitting import Sample
from sampleguard.reference.model import Model, UnknownInput
from sampleguard.reference.reading import Reader

# The margins within which a token may have been chosen: a near tie, or any likely draw.
_GREEDY_SLACK, _SAMPLED_SLACK = 0.25, 12


def work(request: Json) -> Json:
    folder, replies = Path(request["folder"]), request["replies"]
    vocabulary = Vocabulary(folder)
    prompts = [vocabulary.encode(each["prompt"]) for each in replies]
    for prompt, reply in zip(prompts, replies, strict=True):
        if (theirs := reply["prompt_tokens"]) and theirs != len(prompt):
            counts = f"the server counts {theirs} tokens, and the folder's files give {len(prompt)}"
            return {"problem": f"the prompt differs: {counts}"}
    try:
        reader = Reader(Model(folder), vocabulary)
    except UnknownInput as error:
        return {"problem": f"the reference does not know the model's input {error}"}

    asked, margins, sample = request.get("asked"), list[float](), Sample()
    for prompt, reply in zip(prompts, replies, strict=True):
        context = prompt + vocabulary.encode(reply["opener"])
        slack = _GREEDY_SLACK if asked is None else _SAMPLED_SLACK
        for logits, token in reader.read(context, reply["text"], slack):
            margins.append(float(logits.max() - logits[token]))
            if asked is not None:
                sample.add(logits, token, context)
    return {"margins": margins, "fit": sample.fit(asked) if asked is not None and margins else {}}


answer(work)
