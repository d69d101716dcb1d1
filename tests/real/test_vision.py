"""A real OpenArc, with a text model and a vision model whose image tag is `<image>`.

OPENARC_URL=http://127.0.0.1:8000 OPENARC_VLM=llava OPENARC_LLM=smol OPENARC_MODELS=/models \\
    pytest tests/real/test_vision.py
"""

import asyncio
import os
from pathlib import Path

import pytest
from PIL import Image

from tests.support.images import data_url, image_bytes, image_part, saved, text_part, user

URL, VISION, TEXT = (os.environ.get(f"OPENARC_{name}") for name in ("URL", "VLM", "LLM"))
pytestmark = [pytest.mark.real, pytest.mark.skipif(not URL, reason="OPENARC_URL is not set")]

PNG = image_bytes()
QUESTION = text_part("What is this?")
LATER = [{"role": "assistant", "content": "I see."}, user(QUESTION)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("files", [False, True])
async def test_nothing_unloads_the_model_or_is_lost(proxy, tmp_path, stream, files):
    models = Path(os.environ["OPENARC_MODELS"]) if files else tmp_path
    caller = await proxy(URL, model=VISION, models=models)

    async def ask(*messages, **fields):
        async with asyncio.timeout(120):
            return await caller.chat(messages=messages, max_tokens=1, stream=stream, **fields)

    async def prompt_tokens(*messages, **fields):
        answer = await ask(*messages, stream_options={"include_usage": True}, **fields)
        assert answer.status == 200
        return answer.usage["prompt_tokens"]

    with_image = await prompt_tokens(user(QUESTION, image_part(data_url(PNG))))
    assert with_image > await prompt_tokens(user(QUESTION))
    for part in [
        {"type": "image_url", "image_url": data_url(PNG)},
        {"type": "file", "file": {"file_data": data_url(PNG)}},
        image_part(data_url(PNG, "application/octet-stream")),
    ]:
        assert await prompt_tokens(user(QUESTION, part)) == with_image

    unusable = [
        image_part(data_url(PNG[:-400])),
        image_part(data_url(image_bytes("JPEG")[:-40], "image/jpeg")),
        image_part(data_url(b"\0\0\0\x18ftypheic" + bytes(99), "image/heic")),
        image_part(data_url(saved(Image.new("1", (14000, 14000)), "PNG"))),
        image_part(f"{caller.url}/cat.png"),
        {"type": "file", "file": {"file_data": data_url(b"%PDF", "application/pdf")}},
    ]
    for part in unusable:
        assert (await ask(user(QUESTION, part))).status == 400
    await prompt_tokens(user(*unusable), *LATER)

    for tag in ("<image>", "<ov_genai_image_0>"):
        await prompt_tokens(user(text_part(f"What is {tag}?")))
        await prompt_tokens(user(text_part(tag), image_part(data_url(PNG))))
        completion = await caller.complete(prompt=tag, max_tokens=1, stream=stream)
        assert completion.parts()[2]

    assert (await ask(user(image_part(data_url(PNG))), model=TEXT)).status == 400
    assert await prompt_tokens(user(image_part(data_url(PNG))), *LATER, model=TEXT) < 100
    if files:
        too_long = await ask(user(text_part("sea " * 300_000)))
        assert too_long.error["code"] == "context_length_exceeded"
    async with caller.session.get(f"{URL}/readyz") as ready:
        assert ready.status == 200
