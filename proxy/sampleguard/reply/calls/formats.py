"""The ways in which models write a tool call as text. A new one is an entry in `CALL_FORMATS`.

A format maps each text that can open a call to the reader of what follows. `{tool}` in an opener
stands for the name of any tool that was offered. An opener that does not start with a tag is what
is left where the server skips special tokens, or where the model forgot the tag.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TypeAlias

from sampleguard.reply.calls import as_elements, as_json, as_python, gemma
from sampleguard.reply.calls.as_elements import Elements
from sampleguard.reply.calls.cursor import Reader

Openers: TypeAlias = Mapping[str, Reader]

_TAG, _END_TAG = "<tool_call>", "</tool_call>"
_XML = Elements("<function=", ">", "<parameter=", ">", "</parameter>", "</function>", _END_TAG)
_GLM = Elements(_TAG, "", "<arg_key>", r"</arg_key>\s*<arg_value>", "</arg_value>", _END_TAG)
_ATEM = as_elements.invoke("atem:")
_HERMES: Openers = {_TAG: as_json.tagged(_END_TAG), "{": as_json.bare}
_LLAMA3: Openers = {"<|python_tag|>": as_json.tagged(), "{": as_json.bare}
_PYTHON: Openers = {"[{tool}(": as_python.bare}
_GRANITE3 = {**_HERMES, "<|tool_call|>": as_json.tagged("<|/tool_call|>"), "[{": as_json.bare}
_SEED = replace(_XML, outer_end="</seed:tool_call>")
_MUSE = partial(as_elements.wrapped, _ATEM, "</atem:function_calls>")


def _dsml() -> Openers:
    openers = {}
    for mark, space in product(("\uff5cDSML\uff5c", ""), ("", " ")):
        for name in ("function_calls", "tool_calls", "calls"):
            elements, tag = as_elements.invoke(mark + space), f"{mark}{space}{name}>"
            openers[f"<{tag}"] = partial(as_elements.wrapped, elements, f"</{tag}")
    return openers


def _headers(reader: Reader, recipient: str, *channels: str) -> Openers:
    parts = product(("<|start|>assistant", "assistant", ""), ("", *channels))
    return {f"{start}{channel} to={recipient}".lstrip(): reader for start, channel in parts}


CALL_FORMATS: Mapping[str, Openers] = {
    "hermes": _HERMES,
    "xml": {_TAG: partial(as_elements.either, _XML, _HERMES[_TAG]), _XML.call: _XML.read},
    "gemma4": {"<|tool_call>call:": gemma.read, "call:": gemma.read},
    "harmony": _headers(
        as_json.harmony,
        "functions.",
        *("commentary", "analysis", "<|channel|>commentary", "<|channel|>analysis"),
    ),
    "llama3": _LLAMA3,
    "llama4": {**_LLAMA3, **_PYTHON, "<|python_start|>": as_python.tagged("<|python_end|>")},
    "granite3": _GRANITE3,
    "phi4": {**_GRANITE3, "functools[": as_json.tagged()},
    "nemotron": {"<TOOLCALL>": as_json.tagged("</TOOLCALL>")},
    "hunyuan": {"<tool_calls>": as_json.tagged("</tool_calls>")},
    "seed-oss": {"<seed:tool_call>": partial(as_elements.either, _SEED, _HERMES[_TAG])},
    "mistral": {"[TOOL_CALLS]": as_json.mistral, "[{": as_json.bare, "{tool}{": as_json.named},
    "deepseek": {
        as_json.deepseek_token("calls begin"): as_json.deepseek,
        "function{tool}\n```json": as_json.named,
        "{tool}{": as_json.named,
    },
    "glm": {_TAG: _GLM.read},
    "lfm2": {"<|tool_call_start|>": as_python.tagged("<|tool_call_end|>"), **_PYTHON},
    "olmo3": {"<function_calls>": as_python.tagged("</function_calls>"), "{tool}(": as_python.bare},
    "muse": {
        "<atem:function_calls>": _MUSE,
        **_headers(partial(as_elements.addressed, "<atem:function_calls>", _MUSE), ""),
    },
    "dsml": _dsml(),
    "minicpm5": {
        each.call: each.read
        for each in (
            Elements('<function name="', '">', '<param name="', '">', "</param>", "</function>"),
            Elements('name="', '">', 'name="', '">', "", ""),
        )
    },
    # Trained on Hermes' format, this family mostly writes it inside other marks.
    "qwen2.5-coder": {
        **_HERMES,
        "<tools>": as_json.tagged("</tools>"),
        **dict.fromkeys(("```json\n", "```xml\n", "```\n"), as_json.fenced),
    },
}
_ANY_IN_TAG = partial(as_elements.either, _XML, partial(as_elements.either, _GLM, _HERMES[_TAG]))
UNKNOWN_FORMAT: Openers = {
    opener: reader
    for name, openers in CALL_FORMATS.items()
    for opener, reader in openers.items()
    if name != "qwen2.5-coder" and opener.startswith(("<", "[TOOL", "{", "[{"))
    if "{tool}" not in opener
} | {_TAG: _ANY_IN_TAG}
FORCED: Openers = {"{": as_json.bare, "[{": as_json.bare}
"""Where a call was required, a whole answer of JSON can be nothing else."""


def is_tag(opener: str) -> bool:
    return opener.startswith(("<", "[TOOL"))
