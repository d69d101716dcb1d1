"""One model's evidence for `degenerate` from traffic, and how it depends on the prompt's length.

Dead replies collect in a run. A reply with text ends the run, except for dead replies to long
prompts that are longer than any recent prompt that gave text: a short prompt says nothing of those.
Lengths are in tokens, and 0 means unknown.
"""

from collections import deque

from sampleguard.watch.findings import Finding

_TO_SUSPECT = 2
_TO_CLEAR = 2
_LONG = 128
_RECENT = 16


class DeadReplies:
    def __init__(self) -> None:
        self._run: deque[int] = deque(maxlen=64)
        """The prompt length of each dead reply."""
        self._recent: deque[int] = deque([0], maxlen=_RECENT)
        """For each recent reply, its prompt's length if it had text, and otherwise 0."""
        self._texts = 0
        self._at_first_token = False
        self._probe: int | None = None
        """The length of the canary's prompt, if that gave text during this run."""

    @property
    def recovered(self) -> bool:
        return self._texts >= _TO_CLEAR

    @property
    def long_prompt(self) -> int:
        """The length at which to test a suspicion, or 0 if a short prompt will do."""
        longest = max(self._run) if len(self._run) >= _TO_SUSPECT else 0
        return longest if longest >= _LONG else 0

    def see_dead(self, prompt: int, *, at_first_token: bool) -> None:
        self._run.append(prompt)
        self._recent.append(0)
        self._texts, self._at_first_token = 0, at_first_token

    def see_text(self, prompt: int) -> None:
        self._recent.append(prompt)
        if self._run:
            self._keep_long()
        self._texts = self._texts + 1 if len(self._run) < _TO_SUSPECT else 0

    def see_probe_pass(self, prompt: int) -> None:
        self._probe = max(prompt, self._probe or 0)
        self._keep_long()

    def suspicion(self) -> Finding | None:
        count = len(self._run)
        if count < _TO_SUSPECT:
            return None
        what = "ended at their first token" if self._at_first_token else "had no text, or noise"
        longest_good = max(*self._recent, self._probe or 0)
        if (longest_good or self._probe is not None) and self._is_long(min(self._run)):
            good = f"Prompts of up to about {longest_good} tokens" if longest_good else "Short ones"
            evidence = (
                f"{count} replies to prompts of about {min(self._run)} tokens or more {what}. "
                f"{good} gave text{'' if self._probe is None else ', and the canary passed'}."
            )
            return Finding("degenerate", "suspected", evidence, symptom="long_prompts")
        return Finding(
            "degenerate",
            "suspected",
            f"{count} replies in a row {what}.",
            symptom="first_token" if self._at_first_token else "noise",
        )

    def _is_long(self, prompt: int) -> bool:
        return prompt >= _LONG and prompt > max(*self._recent, self._probe or 0)

    def _keep_long(self) -> None:
        self._run = deque(filter(self._is_long, self._run), self._run.maxlen)
        if not self._run:
            self._probe = None
