"""The bundled policies and the user's, and which of them a model gets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

from sampleguard.policy.names import Fit, family_fit, glob_fit
from sampleguard.policy.reading import Document, PolicyError, read, suggestion
from sampleguard.policy.resolved import Policy, resolve

_PACKAGE = Path(__file__).parents[1]
_INSTALLED, _IN_CHECKOUT = _PACKAGE / "policies", _PACKAGE.parents[1] / "policies"
BUNDLED = _INSTALLED if _INSTALLED.is_dir() else _IN_CHECKOUT


class Library:
    """A checked set of policies. It never changes: a reload makes a new one."""

    def __init__(self, user_files: Iterable[Path] = ()) -> None:
        self.bundled = _bundled()
        self.user = _read_all(user_files)
        self._cached = lru_cache(1024)(lambda model: _resolve(self.documents_for(model, [model])))
        faults: list[str] = []
        claimed: dict[str, Document] = {}
        for document in self.user.values():
            try:
                self._check(document, claimed)
            except PolicyError as error:
                faults.append(str(error))
        if faults:
            raise PolicyError("\n".join(dict.fromkeys(faults)))

    @classmethod
    def load(cls, folder: Path | None) -> "Library":
        return cls(files_in(folder) if folder else ())

    def policy_for(self, model: str) -> Policy:
        return self._cached(model[-512:])

    def policy_of(self, document: Document, model: str = "") -> Policy:
        return _resolve(self._stack(document, [model]))

    def documents_for(self, model: str, names: Sequence[str]) -> list[Document]:
        """A model's files, from the bottom up. `names` are all its names, the most reliable first.

        The user's files are matched by the name that is served, before any other.
        """
        names = [name[-512:] for name in names]
        document = _best(self.user, [model[-512:], *names]) or _best(self.bundled, names)
        return self._with_star(self._stack(document, names)) if document else []

    def is_users(self, document: Document) -> bool:
        return document is not self.bundled.get(document.name)

    def _with_star(self, stack: list[Document]) -> list[Document]:
        """Puts the user's "*" file, and theirs that it extends, under the rest of their files."""
        star = next((each for each in self.user.values() if "*" in each.file.match), None)
        if not star or star in stack:
            return stack
        shared = [each for each in self._chain(star) if self.is_users(each) and each != stack[-1]]
        return [
            *(each for each in stack if not self.is_users(each)),
            *(each if each in stack else _for_any_model(each) for each in shared),
            *(each for each in stack if self.is_users(each) and each not in shared),
        ]

    def _stack(self, document: Document, names: Sequence[str]) -> list[Document]:
        """The file over what it extends; a user's that extends nothing, over the bundled match."""
        chain = self._chain(document)
        if self.is_users(chain[0]) and (base := _best(self.bundled, names)):
            chain = self._chain(base) + chain
        return chain

    def _chain(self, document: Document) -> list[Document]:
        chain = [document]
        while name := chain[0].parent:
            child = chain[0]
            known = dict(self.bundled)
            if self.is_users(child):
                # A user's qwen3.5.yaml can extend the bundled file of that name.
                others = {key.lower(): doc for key, doc in self.user.items() if doc is not child}
                known = {child.name.lower(): child} | known | others
            if name not in known:
                hint = suggestion(name, list(known))
                raise child.fault(("extends",), f"extends: no policy is named '{name}'{hint}")
            if any(known[name] is layer for layer in chain):
                circle = " -> ".join(layer.name for layer in reversed([known[name], *chain]))
                raise child.fault(("extends",), f"extends goes in a circle: {circle}")
            chain.insert(0, known[name])
        return chain

    def _check(self, document: Document, claimed: dict[str, Document]) -> None:
        for key in ("match", "family"):
            for pattern in getattr(document.file, key):
                other = claimed.setdefault(f"{key} {pattern.lower()}", document)
                if other is not document:
                    raise document.fault((key,), f"'{pattern}' is also matched by {other.path}")
        root = self._chain(document)[0]
        stands_alone = not self.is_users(root)
        for pattern in [*document.file.match, *document.file.family] or [""]:
            policy = self.policy_of(document, pattern.replace("*", " "))
            # What a glob such as "*" is laid over is only known once a model is named.
            names_one = bool(pattern) and not set(pattern) & set("*?[")
            if policy.fault and (stands_alone or names_one or policy.settings.reasoning.when):
                key, cause = policy.fault
                raise document.fault(("reasoning", key), cause)


@dataclass
class Policies:
    """The library in use. Only a reload changes this."""

    library: Library
    error: str | None = None
    """Why the files on disk are not the ones in `library`."""


def files_in(folder: Path) -> list[Path]:
    """Hidden files are passed over: editors leave them, and Kubernetes keeps its own there."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise PolicyError(f"{folder}: cannot read this policy folder: {error.strerror}") from None
    return [p for p in paths if p.suffix.lower() in (".yaml", ".yml") and p.name[0] not in ".#"]


@cache
def _bundled() -> Mapping[str, Document]:
    return _read_all(files_in(BUNDLED))


def _read_all(paths: Iterable[Path]) -> Mapping[str, Document]:
    documents: dict[str, Document] = {}
    faults = []
    for path in paths:
        try:
            document = read(path)
            if twin := documents.get(document.name):
                raise PolicyError(f"{path}: {twin.path} has the same name")
            documents[document.name] = document
        except PolicyError as error:
            faults.append(str(error))
    if faults:
        raise PolicyError("\n".join(faults))
    return documents


def _for_any_model(document: Document) -> Document:
    keys = document.file.model_dump(exclude_unset=True, exclude={"aliases", "model_folder"})
    return replace(document, file=document.file.model_validate(keys))


def _resolve(documents: Iterable[Document]) -> Policy:
    return resolve([(document.name, document.file) for document in documents])


def _best(documents: Mapping[str, Document], names: Sequence[str]) -> Document | None:
    """The best fit for the first name that any document fits. A bare "*" comes after all names."""
    fits = [
        (fit[0] > 0, -place, fit, key)
        for place, name in enumerate(names)
        for key, each in documents.items()
        if (fit := _fit(each, name))
    ]
    return documents[max(fits)[-1]] if fits else None


def _fit(document: Document, name: str) -> tuple[int, Fit] | None:
    glob, family = glob_fit(document.file, name), family_fit(document.file, name)
    if glob and (glob[0] or not family):
        return (2 if glob[0] else 0), glob  # A bare "*" is the last resort.
    return (1, family) if family else None
