"""Why a generation failed, as one of a few classes. The server's own text may quote a prompt."""

import re

from sampleguard.errors import ApiError

# Each class, with what it means and the words that show it. The first that matches counts.
_CAUSES = {
    "out_of_memory": (
        "the device ran out of memory",
        r"out.of.(\w+.)?(memory|resources)|bad.alloc|allocat(e|ion)|exceeded max size",
    ),
    "device_error": (
        "the GPU or NPU reported an error",
        r"\bCL_|ZE_RESULT|\[GPU\]|onednn|level.zero",
    ),
    "sampling_value": (
        "the pipeline refused a sampling value",
        r"generation_config\.cpp|GenerationConfig",
    ),
    "prompt_too_long": ("the prompt was too long for the device", r"MAX_PROMPT_LEN|max_position"),
    "image": ("an image or an image tag could not be used", r"\bimage|vision"),
    "chat_template": (
        "the chat template refused the conversation",
        r"template|jinja|\broles?\b|system message|user query|item pairs|expected an expression",
    ),
    "unexplained": ("the server gave no reason, as it never does in a stream", None),
    "other": ("the reason is in the server's log", None),
    "hang": ("the model's worker stopped answering", None),
}


def cause_of(error: ApiError) -> str:
    if error.code != "upstream_error":
        return "hang" if error.code == "stalled" else "unexplained"
    said = error.message[:4000]
    shown = (name for name, (_, words) in _CAUSES.items() if words and re.search(words, said, re.I))
    return next(shown, "other")


def explain(cause: str | None) -> str:
    """A sentence to add to a message, or nothing."""
    return f" The cause was {cause}: {_CAUSES[cause][0]}." if cause else ""
