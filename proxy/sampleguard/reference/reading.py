"""Follows a reply through the model, token by token.

Encoding the reply again would not give the tokens that were generated, if the tokenizer is faulty
or the model chose a rare spelling. So the logits decide among the tokens that fit the text.
"""

from collections.abc import Iterator

from sampleguard.models.vocabulary import Vocabulary
from sampleguard.reference.model import Array, Model

_MOST_UNSEEN = 4


class Reader:
    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self._model = model
        self._tokens = vocabulary.by_bytes()
        self._blank = {token for text, token in self._tokens.items() if text.isspace()}
        self._longest = max(map(len, self._tokens))

    def read(self, context: list[int], text: str, slack: float) -> Iterator[tuple[Array, int]]:
        """Each position's logits, and the token there. `context` grows by the tokens read.

        The first is left out, as a server may have stripped the space before it.
        """
        rest = text.partition("\ufffd")[0].encode()  # The bytes behind that character are lost.
        logits, begun, unseen = self._model.start(context), False, 0
        while rest:
            starts = (rest[:size] for size in range(1, min(len(rest), self._longest) + 1))
            fits = {self._tokens[each]: len(each) for each in starts if each in self._tokens}
            token = best = int(logits.argmax())
            stripped = best in self._blank and not begun
            if stripped and best not in fits and unseen < _MOST_UNSEEN:
                unseen += 1
            elif fits:
                near = [each for each in fits if logits[best] - logits[each] <= slack]
                token = near[-1] if near else max(fits, key=lambda each: logits[each])
                if begun:
                    yield logits, token
                rest, begun = rest[fits[token] :], True
            else:
                return
            context.append(token)
            logits = self._model.feed([token])
