"""Images, and the parts that carry them."""

import base64
import io
import random

from PIL import Image


def image_bytes(image_format="PNG", size=(64, 48), seed=0):
    pixels = random.Random(seed).randbytes(size[0] * size[1] * 3)
    return saved(Image.frombytes("RGB", size, pixels), image_format)


def saved(image, image_format):
    file = io.BytesIO()
    image.save(file, image_format)
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{b64(data)}"


def image_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def text_part(text):
    return {"type": "text", "text": text}


def user(*parts):
    return {"role": "user", "content": list(parts)}
