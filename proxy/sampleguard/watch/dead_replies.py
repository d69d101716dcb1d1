"""One model's evidence for `degenerate` from traffic, and how it depends on the prompt's length.

Dead replies collect in a run. A reply with text ends the run, except for dead replies to long
prompts that are longer than any recent prompt that gave text: a short prompt says nothing of those.
Lengths are in tokens, and 0 means unknown.
"""

from collections import deque

from sampleguard.watch.findings import Finding, Symptom

_TO_SUSPECT = 2
_LONG = 128


class DeadReplies:
    def __init__(self) -> None:
        self.texts_since = 0
        """The replies with text since the run was last long enough for a suspicion."""
        self._run: deque[int] = deque(maxlen=64)
        """The prompt length of each dead reply."""
        self._recent: deque[int] = deque([0], maxlen=16)
        """For each recent reply, its prompt's length if it had text, and otherwise 0."""
        self._at_first_token = False

    @property
    def lengths(self) -> set[int]:
        """Those at which to test a suspicion. There are none if a short prompt will do."""
        long = [each for each in self._run if each >= _LONG and len(self._run) >= _TO_SUSPECT]
        return {min(long), max(long)} if long else set()

    def see_dead(self, prompt: int, *, at_first_token: bool) -> None:
        self._run.append(prompt)
        self._recent.append(0)
        self.texts_since, self._at_first_token = 0, at_first_token

    def see_text(self, prompt: int) -> None:
        self._recent.append(prompt)
        if self._run:
            self._run = deque(filter(self._is_long, self._run), self._run.maxlen)
        self.texts_since = self.texts_since + 1 if len(self._run) < _TO_SUSPECT else 0

    def suspicion(self) -> Finding | None:
        if (count := len(self._run)) < _TO_SUSPECT:
            return None
        what = "ended at their first token" if self._at_first_token else "had no text, or noise"
        evidence = f"{count} replies in a row {what}."
        symptom: Symptom = "first_token" if self._at_first_token else "noise"
        if any(self._recent) and self._is_long(min(self._run)):
            symptom = "long_prompts"
            evidence = (
                f"{count} replies to prompts of about {min(self._run)} tokens or more {what}. "
                f"Prompts of up to about {max(self._recent)} tokens gave text."
            )
        return Finding("degenerate", "suspected", evidence, symptom=symptom)

    def _is_long(self, prompt: int) -> bool:
        return prompt >= _LONG and prompt > max(self._recent)
