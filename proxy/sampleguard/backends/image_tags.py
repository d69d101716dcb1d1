"""The tags by which an OpenVINO GenAI vision pipeline finds the places of images in a prompt.

It raises when a prompt has a tag with no image for it. Where a tag is several tokens, each is
listed, since the pipeline also looks for the single tokens after it has tokenized the prompt.
"""

import re
from functools import cache

# Each pattern is what follows the tag's `<`.
_UNIVERSAL = r"ov_genai_(?:image|video)_\d+>"
_BY_ARCHITECTURE = {
    ("Gemma3",): r"(?:start_of_image|image_soft_token|end_of_image)>",
    ("Gemma4",): r"(?:\|image\|?|image\||\|video\|)>",
    ("InternVL",): r"(?:image|IMG_CONTEXT)>",
    ("Llava", "MiniCPMV"): r"image>",
    ("Phi3V", "Phi4MM"): r"\|image_\d+\|>",
    ("Qwen2VL", "Qwen2_5_VL", "Qwen3VL", "Qwen3_5"): (
        r"\|(?:vision_start|image_pad|video_pad|vision_end)\|>"
    ),
}


@cache
def openings(architecture: str | None) -> re.Pattern[str]:
    """Matches the `<` of each of this architecture's tags, or of every tag if it is unknown."""
    name = architecture or ""
    own = [tags for starts, tags in _BY_ARCHITECTURE.items() if name.startswith(starts)]
    return re.compile(f"<(?={'|'.join([_UNIVERSAL, *(own or _BY_ARCHITECTURE.values())])})")
