"""The kind of client that sent a request. It is a word of ours, and never the caller's text."""

from functools import lru_cache

# A mark in the User-Agent, and its word. The first match wins, so programs precede their libraries.
_KINDS = (
    ("claude-cli", "claude-code"),
    ("codex", "codex"),
    ("opencode", "opencode"),
    ("pydantic-ai", "pydantic-ai"),
    ("agents/", "openai-agents"),
    ("langchain", "langchain"),
    ("litellm", "litellm"),
    ("ai-sdk/", "ai-sdk"),
    ("openai/python", "openai-python"),
    ("openai/js", "openai-js"),
    ("anthropic/python", "anthropic-python"),
    ("anthropic/js", "anthropic-js"),
    ("curl/", "curl"),
    ("python", "python"),
    ("node", "node"),
    ("go-http-client", "go"),
    ("mozilla/", "browser"),
)


def kind_of_client(user_agent: str) -> str:
    return _kind(user_agent[:200]) if user_agent else "unknown"


@lru_cache
def _kind(user_agent: str) -> str:
    lower = user_agent.lower()
    return next((kind for mark, kind in _KINDS if mark in lower), "other")
