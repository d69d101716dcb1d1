"""Images and image tags, on a server that fails on them or drops them."""

import base64
import io
import json
import threading

import pytest
from PIL import Image, ImageFile

from tests.support.callers import HI
from tests.support.images import b64, data_url, image_bytes, image_part, saved, text_part, user

PNG, JPEG = image_bytes(), image_bytes("JPEG")
URL = data_url(PNG)
LATER = [{"role": "assistant", "content": "I see."}, *HI]


@pytest.fixture
def loaded_as(server, proxy, tmp_path):
    async def start(model_type, architecture=None):
        upstream, settings = await server("openarc"), {}
        upstream.openarc.details = {"model_type": model_type}
        if architecture:
            (folder := tmp_path / "smol").mkdir()
            (folder / "generation_config.json").write_text('{"do_sample": true}')
            (folder / "config.json").write_text(json.dumps({"architectures": [architecture]}))
            settings["models"] = tmp_path
        return upstream, await proxy(upstream, **settings)

    return start


def changes(answer):
    return answer.headers.get("X-Sampleguard-Changes", "")


@pytest.mark.parametrize("model_type", ["vlm", None])
async def test_sound_images_pass_untouched(loaded_as, model_type):
    upstream, caller = await loaded_as(model_type)
    files = [image_bytes(each) for each in ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")]
    files += [image_bytes(size=(1, 1)), saved(Image.new("L", (12000, 9000)), "JPEG")]
    messages = [user(text_part("What?"), *(image_part(data_url(each)) for each in files))]
    answer = await caller.chat(messages=messages)
    assert upstream.bodies[0]["messages"] == messages
    assert "messages" not in changes(answer)


@pytest.mark.parametrize("model_type", ["vlm", None])
async def test_what_is_unusable_is_refused_when_new_and_noted_when_old(loaded_as, model_type):
    upstream, caller = await loaded_as(model_type)
    for part, cause in [
        (image_part(data_url(PNG[:-400])), "damaged"),
        (image_part(data_url(JPEG[:-40])), "damaged"),
        (image_part(data_url(b"\0\0\0\x18ftypheic" + bytes(99), "image/heic")), "HEIC"),
        (image_part(data_url(saved(Image.new("1", (8000, 8000)), "PNG"))), "52 megapixels"),
        (image_part(data_url(saved(Image.new("1", (14000, 14000)), "PNG"))), "megapixels"),
        (image_part("data:image/png;base64,é"), "base64"),
        (image_part(f"{upstream.url}/cat.png"), "never fetched"),
        ({"type": "input_image", "file_id": "file-1"}, "no data"),
        ({"type": "file", "file": {"file_data": data_url(b"%PDF", "application/pdf")}}, "'file'"),
        ({"type": "input_audio", "input_audio": {"data": "AAAA"}}, "'input_audio'"),
    ]:
        refused = await caller.chat(messages=[user(part)], stream=True)
        assert refused.status == 400
        assert cause in refused.error["message"]
        answer = await caller.chat(messages=[user(part), *LATER])
        assert cause in upstream.bodies.pop()["messages"][0]["content"][0]["text"]
        assert "=placeholder (image)" in changes(answer)
    assert not upstream.bodies
    assert "/cat.png" not in upstream.gets


async def test_forms_that_would_be_dropped_are_rewritten(loaded_as):
    upstream, caller = await loaded_as("vlm")
    url_safe = base64.urlsafe_b64encode(PNG).decode().rstrip("=")
    images = [
        {"type": "image_url", "image_url": URL},
        {"type": "input_image", "image_url": URL},
        {"type": "image", "source": {"type": "base64", "data": b64(PNG)}},
        {"type": "file", "file": {"file_data": URL}},
        {"type": "input_file", "file_data": data_url(PNG, "application/octet-stream")},
        {"type": "tool_result", "content": [image_part(URL)]},
        image_part(data_url(PNG, "application/octet-stream")),
        image_part(b64(PNG)),
        image_part(f"data:image/png;base64,{url_safe}"),
        image_part(URL.replace("+", "%2B")),
    ]
    texts = ["Hi", {"type": "input_text", "text": "Hi"}, {"type": "refusal", "refusal": "Hi"}]
    texts += [{"type": "file", "file": {"file_data": data_url(b"Hi", "text/plain")}}]
    answer = await caller.chat(messages=[user(*images, *texts, {"type": "thinking"})])
    wanted = [image_part(URL)] * len(images) + [text_part("Hi")] * len(texts)
    assert upstream.bodies[0]["messages"] == [user(*wanted)]
    assert "messages.parts=rewritten (image)" in changes(answer)
    unknown = await caller.chat(messages=[user({"type": "chart", "rows": 3})])
    assert "'chart'" in unknown.error["message"]


async def test_a_very_thin_image_is_stretched(loaded_as):
    upstream, caller = await loaded_as("vlm")
    await caller.chat(messages=[user(image_part(data_url(image_bytes(size=(900, 2)))))])
    url = upstream.bodies[0]["messages"][0]["content"][0]["image_url"]["url"]
    assert Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (900, 5)


async def test_a_text_model_gets_no_image_and_all_of_its_text(loaded_as):
    upstream, caller = await loaded_as("llm")
    refused = await caller.chat(messages=[user(image_part(URL))])
    assert "text only" in refused.error["message"]
    result = {"role": "tool", "content": [image_part(URL)]}
    text = user({"type": "input_text", "text": "<image>"}, {"type": "chart"})
    assert (
        await caller.chat(messages=[user(image_part(URL)), LATER[0], text, LATER[0], result])
    ).status == 200
    assert "base64" not in str(upstream.bodies)
    assert upstream.bodies[0]["messages"][2] == text


async def test_other_servers_get_images_as_they_came(pair):
    upstream, caller = await pair("vllm")
    messages = [user(text_part("<image>"), image_part(data_url(PNG[:99])))]
    await caller.chat(messages=messages)
    assert upstream.bodies[0]["messages"] == messages


async def test_an_image_is_decoded_once_and_off_the_event_loop(loaded_as, monkeypatch):
    threads, load = [], ImageFile.ImageFile.load
    part = image_part(data_url(image_bytes(size=(4, 4), seed=1)))

    def watched(image):
        threads.append(threading.current_thread())
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", watched)
    _, caller = await loaded_as("vlm")
    data = json.dumps(caller.body(messages=[user(part)])).replace("a", "\\u0061")
    assert (await caller.send("POST", "/v1/chat/completions", data=data)).status == 200
    assert threads
    assert threading.current_thread() not in threads
    threads.clear()
    assert (await caller.chat(messages=[user(part), *LATER])).status == 200
    assert not threads


@pytest.mark.parametrize("model_type", ["vlm", None])
@pytest.mark.parametrize("tag", ["<image>", "<ov_genai_image_12>", "<|image_pad|>", "<|image|>"])
async def test_no_text_can_carry_a_tag(loaded_as, model_type, tag):
    upstream, caller = await loaded_as(model_type)
    escaped = json.dumps({tag: tag}).replace("<", "\\u003c")
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": escaped}}
    answer = await caller.chat(
        messages=[
            user(text_part(tag), text_part(tag[:3]), text_part(tag[3:])),
            {"role": "assistant", "reasoning_content": tag, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": f"<{tag}>"},
        ],
        tools=[{"type": "function", "function": {"name": "f", "description": tag}}],
        chat_template_kwargs={"note": [tag]},
    )
    await caller.complete(prompt=["A", tag])
    assert tag not in str(upstream.bodies)
    question, reply, _ = upstream.bodies[0]["messages"]
    assert tag not in "".join(part["text"] for part in question["content"])
    spaced = f"< {tag[1:]}"
    assert json.loads(reply["tool_calls"][0]["function"]["arguments"]) == {spaced: spaced}
    assert spaced in str(upstream.bodies[2])
    assert "tools.image_tags=spaced (image_tag)" in changes(answer)


async def test_a_repair_cannot_put_a_tag_together(loaded_as):
    upstream, caller = await loaded_as("vlm")
    await caller.chat(messages=[user(text_part("<ima")), user(text_part("ge>"))])
    (joined,) = upstream.bodies[0]["messages"]
    assert "".join(part["text"] for part in joined["content"]) == "<ima ge> "


async def test_only_the_models_own_tags_are_changed(loaded_as):
    upstream, caller = await loaded_as("vlm", "Gemma3ForConditionalGeneration")
    await caller.chat(messages=[user(text_part("<image> <start_of_image> <ov_genai_image_0>"))])
    sent = "<image> < start_of_image> < ov_genai_image_0>"
    assert upstream.bodies[0]["messages"] == [user(text_part(sent))]
