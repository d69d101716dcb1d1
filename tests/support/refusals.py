"""What OVMS and vLLM refuse with 400 before they generate, by their source."""

import json

_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}


def prompt_tokens(body):
    return len(json.dumps(body.get("messages") or body.get("prompt"))) // 4


def _asks_for_nothing(path, body):
    echoes = body.get("echo") and "/chat/" not in path
    return body.get("max_completion_tokens", body.get("max_tokens")) == 0 and not echoes


def by_ovms(path, body, server):
    context, most, prompt = server.context, server.max_tokens_limit, prompt_tokens(body)
    limit = body.get("max_completion_tokens", body.get("max_tokens", most))
    messages = [each for each in body.get("messages") or () if isinstance(each, dict)]
    parts = [p for each in messages if type(each.get("content")) is list for p in each["content"]]
    kinds = {tool.get("type") for tool in body.get("tools") or ()}
    items = [each for each in body.get("input") or () if isinstance(each, dict)]
    faults = {
        "Invalid request URL": path.endswith("/messages"),
        f"max_tokens exceeds limit provided in graph config: {most}": most
        and body.get("max_tokens", 0) >= most,
        f"max_completion_tokens exceeds limit provided in graph config: {most}": most
        and body.get("max_completion_tokens", 0) > most,
        "max_tokens value should be greater than 0": _asks_for_nothing(path, body),
        "Only function tools are supported": kinds - {"function"},
        "input item role is missing or invalid": any("id" in i and len(i) < 3 for i in items),
        "Unsupported content type": any(p.get("type") not in ("text", "image_url") for p in parts),
        "stream_options needs stream": "stream_options" in body and not body.get("stream"),
        "Beam search takes no penalty": body.get("best_of", 1) > 1
        and any(body.get(name, off) != off for name, off in _PENALTIES.items()),
        f"Number of prompt tokens: {prompt} exceeds model max length: {context}": prompt > context,
        f"Number of prompt tokens: {prompt} + max tokens value: {limit} exceeds model max length: "
        f"{context}": prompt + (limit or 0) > context,
    }
    fault = next(filter(faults.get, faults), None)
    return fault and {"error": f"Mediapipe execution failed. MP status - {fault}"}


def by_vllm(path, body, server):
    """It has no reasoning parser. It counts a prompt only as far as it has to."""
    limit = body.get("max_completion_tokens") or body.get("max_tokens") or 0
    context = server.context
    faults = {
        "max_tokens must be at least 1, got 0.": _asks_for_nothing(path, body),
        "thinking_token_budget needs a reasoning parser": "thinking_token_budget" in body,
        f"max_tokens={limit} cannot be greater than max_model_len=max_total_tokens={context}": limit
        > context,
        f"This model's maximum context length is {context} tokens. However, you requested {limit} "
        f"output tokens and your prompt contains at least {context - limit + 1} input tokens": limit
        + prompt_tokens(body)
        > context,
    }
    fault = next(filter(faults.get, faults), None)
    return fault and {"error": {"message": fault, "code": 400}}
