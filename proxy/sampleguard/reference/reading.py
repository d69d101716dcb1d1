"""Follows a reply through the model, token by token.

Encoding the reply again would not give the tokens that were generated, if the tokenizer is faulty
or the model chose a rare spelling. So the logits decide among the tokens that fit the text.
Mostly they agree with the tokenizer, so its tokens are fed in one pass, which serves until they
do not.
"""

from collections.abc import Iterator

from sampleguard.models.vocabulary import Vocabulary
from sampleguard.reference.model import Array, Model

_MOST_UNSEEN = 4


class Reader:
    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self._model, self._vocabulary = model, vocabulary
        self._tokens = vocabulary.by_bytes()
        blank = {token for text, token in self._tokens.items() if text.isspace()}
        self._strippable = blank | vocabulary.added.keys()
        self._spaced = {token for text, token in self._tokens.items() if text[:1] == b" "} - blank
        self._longest = max(map(len, self._tokens))

    def read(self, context: list[int], text: str, slack: float) -> Iterator[tuple[Array, int]]:
        """Each position's logits, and the token there. `context` grows by the tokens read.

        The first is left out, as a server may have stripped spaces or an empty thought before it.
        """
        rest = text.partition("\ufffd")[0].encode()  # The bytes behind that character are lost.
        encode = self._vocabulary.encode  # Some put a space before a text, so this has a start.
        guess = encode(f"\n{rest.decode()}")[len(encode("\n")) :]
        ahead = self._model.start(context + guess, len(guess) + 1)
        logits, begun, unseen = ahead.popleft(), False, 0
        while rest:
            token = int(logits.argmax())
            if not begun and token in self._spaced and not rest[:1].isspace():
                rest = b" " + rest
            starts = (rest[:size] for size in range(1, min(len(rest), self._longest) + 1))
            fits = {self._tokens[each]: len(each) for each in starts if each in self._tokens}
            stripped = token in self._strippable and not begun
            if stripped and token not in fits and unseen < _MOST_UNSEEN:
                unseen += 1
            elif fits:
                token = self._choose(fits, rest, logits, slack)
                if begun:
                    yield logits, token
                rest, begun = rest[fits[token] :], True
            else:
                return
            context.append(token)
            if ahead and guess[-len(ahead)] != token:
                ahead = self._model.start(context)
            logits = ahead.popleft() if ahead else self._model.feed([token])[0]

    def _choose(self, fits: dict[int, int], rest: bytes, logits: Array, slack: float) -> int:
        """`fits` has the tokens that start the text, with their lengths in rising order.

        Of those within `slack` of the first choice, the longest is taken if no letter follows it.
        Within a word the longest is often wrong, so there the tokenizer is asked.
        """
        least = logits.max() - slack
        near = [each for each in fits if logits[each] >= least]
        if near and not rest[fits[near[-1]] :][:1].isalpha():
            return near[-1]
        spelt = self._vocabulary.encode(rest[:64].decode(errors="ignore"))[:1]
        return spelt[0] if spelt and spelt[0] in near else max(fits, key=lambda each: logits[each])
