"""How a kind of server makes a prompt of a request, and what it checks on the way."""

from collections.abc import Sequence
from typing import Literal

from sampleguard.codec import Json


class Prompts:
    checks_messages: bool = True
    """If not, messages reach the template as they are, and its error fails the generation."""
    history_reasoning: str = "reasoning_content"
    """The key under which it reads the reasoning of past turns."""
    renders_as: Literal["transformers", "flattened", "its own"] = "transformers"
    """How messages reach the chat template: see sampling/conversation/rendering.py. """
    keeps_last_text: bool = False
    """Of a message's text parts, the model gets only the last."""
    bakes_template: bool = False
    """It uses the template that was converted with the tokenizer, and not the folder's file."""
    turns_thinking_on: bool = False
    templates_raw_prompts: bool = False
    """It puts a raw prompt in the chat template too."""
    decodes_images: bool = False
    """It hands images to Pillow and the pipeline unchecked, and drops those that it cannot read."""
    checks_context: bool = True
    """It refuses or cuts a prompt that is too long by itself."""

    def check(self, body: Json) -> None:
        """Refuse what would harm this server, beyond values that are out of range."""

    def thinks_unasked(self, body: Json, model: str, lineage: Sequence[str]) -> bool | None:
        """The server's own choice of mode, for a request that sets no switch.

        `lineage` is the model's architecture or, where that is unknown, the names of its policies.
        """
        return self.turns_thinking_on or None
