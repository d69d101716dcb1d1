"""A model's chat template, run in Jinja's sandbox as transformers runs it."""

import re
import time
from collections.abc import Mapping

from sampleguard.codec import Json

_SECONDS = 2
_MOST_CHARACTERS = 1 << 27
_LACKING = re.compile(r"^No (filter|test) named|^'\w+' is undefined$|object is unsafe")


class TemplateError(Exception):
    """The template does not compile, or it raised. The text is the template's own reason."""


class UnsupportedTemplateFeature(TemplateError):
    """It needs a filter, a name or a permission that a server's own renderer may well have."""


class ChatTemplate:
    def __init__(
        self, source: str, tokens: Mapping[str, str] = {}, for_tools: str | None = None
    ) -> None:
        """`tokens` are the tokenizer's, such as `bos_token`. Raises TemplateError.

        `for_tools` is a second template, which some models have for requests with tools.
        """
        from sampleguard.models import sandbox

        self.source = source
        self.vocabulary = " ".join([source, *tokens.values()])
        self._defaults = {**tokens, "tools": None, "documents": None, "add_generation_prompt": True}
        self._sandbox = sandbox
        try:
            self._plain = sandbox.compiled(source)
            self._for_tools = sandbox.compiled(for_tools) if for_tools else self._plain
        except Exception as error:  # Besides Jinja's own errors, deep nesting gives Python's.
            raise TemplateError(_reason(error)) from None

    def render(
        self, variables: Json, deadline: float | None = None, *, only_transformers: bool = False
    ) -> str:
        """Raises TemplateError, also once time.thread_time() has passed `deadline`.

        `only_transformers` is for a server whose renderer has nothing that transformers lacks.
        """
        template = self._plain if variables.get("tools") is None else self._for_tools
        deadline = deadline or time.thread_time() + _SECONDS
        self._sandbox.limits.set(self._sandbox.Limits(deadline, only_transformers))
        pieces, size = [], 0
        try:
            for piece in template.generate(self._defaults | variables):
                pieces.append(piece)
                if (size := size + len(piece)) > _MOST_CHARACTERS:
                    raise OverflowError("the prompt is too long")
        except Exception as error:  # A template is a program, and can raise anything.
            reason = _reason(error)
            kind = UnsupportedTemplateFeature if _LACKING.search(reason) else TemplateError
            raise kind(reason) from None
        return "".join(pieces)


def _reason(error: Exception) -> str:
    words = " ".join(str(error)[:300].split()) or type(error).__name__
    return words.encode(errors="replace").decode()
