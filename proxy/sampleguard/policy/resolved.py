"""The policy that applies to a request: its files merged, later ones overriding earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from sampleguard.policy.schema import PolicyFile, Rules


@dataclass(frozen=True, eq=False)
class Policy:
    layers: tuple[str, ...]
    """The names of its files, from the bottom up."""
    settings: PolicyFile
    plain: Rules
    thinking: Rules

    @property
    def name(self) -> str | None:
        return self.layers[-1] if self.layers else None

    def rules(self, *, thinks: bool | None) -> Rules:
        return self.thinking if thinks else self.plain

    @cached_property
    def fault(self) -> tuple[str, str] | None:
        """A key whose value makes no sense with the others, and why."""
        reasoning = self.settings.reasoning
        if reasoning.budget and not reasoning.can_stop:
            return "budget", (
                "a budget needs a model that can think and stop thinking, "
                f"but reasoning.when is {reasoning.when or 'not set'}"
            )
        return None


def resolve(files: Sequence[tuple[str | None, PolicyFile]]) -> Policy:
    """Lay each file over those before it. One with no name holds facts from elsewhere.

    Each mode is worked out file by file, so that an upper file's `defaults` also beat a lower
    file's `thinking.defaults`: what an operator writes is what gets used.
    """
    plain = thinking = Rules()
    for _, file in files:
        written = file.model_fields_set & Rules.model_fields.keys()
        rules = Rules.model_construct(**{key: getattr(file, key) for key in written})
        plain, thinking = rules.over(plain), file.thinking.over(rules.over(thinking))
    settings = reduce(lambda base, file: file.over(base), (f for _, f in files), PolicyFile())
    return Policy(tuple(name for name, _ in files if name), settings, plain, thinking)


NO_POLICY = resolve([])
