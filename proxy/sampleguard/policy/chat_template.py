"""A model's chat template, run in Jinja's sandbox as transformers runs it."""

import re
from collections.abc import Mapping

from sampleguard.codec import Json


class TemplateError(Exception):
    """The template does not compile, or it raised. The text is the template's own reason."""


class ChatTemplate:
    def __init__(self, source: str, tokens: Mapping[str, str] = {}) -> None:
        """`tokens` are the tokenizer's, such as `bos_token`. Raises TemplateError."""
        self.source = source


def facts_of(template: ChatTemplate) -> Json:
    """The policy keys that the template settles."""
    return {"reasoning": reasoning_of(template.source)}


_FORMATS = (
    ("<|channel>thought", "gemma4"),
    ("<|channel|>", "harmony"),
    ("[THINK]", "mistral"),
    ("<seed:think>", "seed-oss"),
    ("Here is my thought process", "granite3.2"),
    ("<response>", "granite3.3"),
    ("<answer>", "hunyuan"),
    ("think>", "think"),
)
_FLAG = r"(?<![\w.])(?:enable_)?thinking\b"
_DEFAULT = re.compile(
    rf"{_FLAG}\s*(?:=|\|\s*default\(|is defined else)\s*(true|false)", re.IGNORECASE
)
_ON_UNLESS_TOLD = re.compile(
    rf"is defined and (?:not {_FLAG}|{_FLAG} (?:is|==) false)|{_FLAG} is (?:not |un)defined or"
    rf"|not {_FLAG} is defined or|{_FLAG} (?:is not|!=) false",
    re.IGNORECASE,
)
_LEFT_OPEN = re.compile(r"""<think>(?!(?:\\n|[-\s'"+~{}])*</think>)""")
_ERROR_RULES: tuple[tuple[str, Json], ...] = (
    ("roles must alternate", {"system": "first", "alternate": True}),
    ("system role not supported", {"roles": ["user", "assistant"]}),
    ("system message must be at the beginning", {"system": "first"}),
    ("no user query found", {"needs_user": True}),
)


def reasoning_of(template: str) -> Json:
    """The `reasoning` keys that the template implies. `when` is left out if it is unclear."""
    template = _plain(template)
    form = next((name for marker, name in _FORMATS if marker in template), None)
    if form in ("granite3.3", "hunyuan") and "think>" not in template:
        form = None
    code = _code(template)
    names = (name for name in ("enable_thinking", "thinking") if _uses(code, name))
    switch = next(names, None)
    if not form and not switch:
        return {"when": "never"}

    prefilled = "after_tool" if form == "gemma4" else bool(_LEFT_OPEN.search(_ending(template)))
    found: Json = {"format": form or "think", "prefilled": prefilled}
    if _uses(code, "thinking_budget") and not switch:
        return found | {"when": "by_default", "switch": "thinking_budget"}
    if switch or "/no_think" in template:
        default = _DEFAULT.search(code)
        if default:
            on = default[1].lower() == "true"
        else:
            on = not switch or bool(_ON_UNLESS_TOLD.search(code))
        return found | {"when": "by_default" if on else "on_request", "switch": switch or "slash"}
    if form != "harmony" and _uses(code, "reasoning_effort"):
        return found | {"switch": "reasoning_effort"}
    return found | {"when": "always"} if prefilled is True or form == "harmony" else found


def rules_of(template: str) -> Json:
    """The `template` keys, from the errors that it raises."""
    found = (rules for message, rules in _ERROR_RULES if message in template.lower())
    return {key: value for rules in found for key, value in rules.items()}


def _plain(template: str) -> str:
    """Without its comments, and with the tags in place of variables that only name them."""
    template = re.sub(r"\{#.*?#\}", "", template, flags=re.DOTALL)
    for name, tag in re.findall(r"""set (\w+) = ['"](</?think>)['"] *-?%\}""", template):
        template = re.sub(rf"\b{name}\b", tag, template)
    return template


def _code(template: str) -> str:
    """Its statements and expressions, without their strings."""
    parts = re.findall(r"\{%.*?%\}|\{\{.*?\}\}", template, flags=re.DOTALL)
    strings = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
    return re.sub(r"\s+", " ", " ".join(strings.sub("''", part) for part in parts))


def _uses(code: str, name: str) -> bool:
    """Whether it tests a variable that a caller can set."""
    return bool(re.search(rf"\b(?:if|elif|and|or|not) \(?{name}\b|(?<![\w.]){name} ?\|", code))


def _ending(template: str) -> str:
    """The part that writes the start of the model's own turn."""
    tests = list(re.finditer(r"\b(?:if|and) \(?add_generation_prompt\b(?! is)", template))
    return template[tests[-1].end() :] if tests else ""
