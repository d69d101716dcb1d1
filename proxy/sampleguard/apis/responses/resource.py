"""A response object, with every field that the Open Responses specification requires.

A setting that the caller left out, or gave the wrong type, has the API's default. Tools and tool
choices of kinds that only OpenAI's API has are echoed as they came.
"""

import secrets
import time
from typing import Any

from sampleguard.codec import Json, as_object, as_objects, as_text

_EFFORTS = ("none", "low", "medium", "high", "xhigh")
_SUMMARIES = ("auto", "concise", "detailed")


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


def new_response(body: Json) -> Json:
    reasoning = as_object(body.get("reasoning"))
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "completed_at": None,
        "model": as_text(body.get("model")),
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
        "instructions": _typed(body, "instructions", str),
        "tools": list(map(_tool, as_objects(body.get("tools")))),
        "tool_choice": _tool_choice(body.get("tool_choice")),
        "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
        "text": {"format": _format(as_object(as_object(body.get("text")).get("format")))},
        "reasoning": {
            "effort": _one_of(reasoning.get("effort"), _EFFORTS),
            "summary": _one_of(reasoning.get("summary"), _SUMMARIES),
        },
        "temperature": _typed(body, "temperature", int, float, default=1),
        "top_p": _typed(body, "top_p", int, float, default=1),
        "presence_penalty": _typed(body, "presence_penalty", int, float, default=0),
        "frequency_penalty": _typed(body, "frequency_penalty", int, float, default=0),
        "max_output_tokens": _typed(body, "max_output_tokens", int),
        "metadata": as_object(body.get("metadata")),
        "safety_identifier": _typed(body, "safety_identifier", str),
        "prompt_cache_key": _typed(body, "prompt_cache_key", str),
        # The proxy does none of these, whatever was asked.
        "previous_response_id": None,
        "store": False,
        "background": False,
        "truncation": "disabled",
        "max_tool_calls": None,
        "top_logprobs": 0,
        "service_tier": "default",
    }


def _tool(tool: Json) -> Json:
    if tool.get("type") != "function":
        return tool
    return tool | {
        "description": _typed(tool, "description", str),
        "parameters": _typed(tool, "parameters", dict),
        "strict": _typed(tool, "strict", bool),
    }


def _tool_choice(choice: Any) -> Json | str:
    if not (named := as_object(choice)):
        return as_text(choice) or "auto"
    if named.get("type") != "allowed_tools":
        return named
    return named | {"tools": as_objects(named.get("tools")), "mode": named.get("mode") or "auto"}


def _format(wanted: Json) -> Json:
    if wanted.get("type") != "json_schema":
        return {"type": as_text(wanted.get("type")) or "text"}
    return {
        "type": "json_schema",
        "name": as_text(wanted.get("name")),
        "description": _typed(wanted, "description", str),
        "schema": _typed(wanted, "schema", dict),  # Open Responses has null, and OpenAI's SDK this.
        "strict": wanted.get("strict") is True,
    }


def _typed(holder: Json, name: str, *kinds: type, default: int | None = None) -> Any:
    return holder[name] if type(holder.get(name)) in kinds else default


def _one_of(value: Any, allowed: tuple[str, ...]) -> Any:
    return value if value in allowed else None
