"""Decodes an image with Pillow as the server will, and remembers the outcome by the URL's hash."""

import base64
import binascii
import hashlib
import io
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from cachetools import LRUCache, cached

from sampleguard import cpu

if TYPE_CHECKING:
    from PIL.Image import Image

# A JPEG is checked at an eighth of its width. Any other image takes up to 4 bytes a pixel here.
_MOST_JPEG_PIXELS = 120_000_000
_MOST_PIXELS = 52_000_000
# Qwen's vision encoders raise on an image that is thinner than this.
_MOST_ASPECT = 200
_LONGEST, _LONGEST_STRETCHED = 1 << 17, 4096
_MOST_REMEMBERED = 4096
_PIXELS_A_SECOND = 40_000_000
_LARGE_PIXELS = 10_000_000
_one_large_at_a_time = Lock()


class Unusable(Exception):
    """The text describes the part, as in "an image that is damaged". It quotes no caller."""


class _Outcome(NamedTuple):
    fault: str = ""
    format: str = ""
    rewrite: bool = False
    """The server would drop this URL, or decode its base64 wrongly."""
    stretch_to: tuple[int, int] | None = None


def usable_url(url: str) -> str:
    """This data URL or bare base64, as a URL that the server can use. Raises Unusable."""
    outcome = _examine(url)
    if outcome.fault:
        raise Unusable(outcome.fault)
    if outcome.stretch_to:
        stretched = io.BytesIO()
        with _open(payload(url)) as image, _decoding(image):
            image.convert("RGB").resize(outcome.stretch_to, reducing_gap=2).save(stretched, "PNG")
        return _data_url("png", stretched.getvalue())
    return _data_url(outcome.format, payload(url)) if outcome.rewrite else url


def payload(url: str) -> bytes:
    """Also takes base64 that is URL-safe, percent-encoded or unpadded. Raises ValueError."""
    text = unquote(url.partition(",")[2] or url).replace("-", "+").replace("_", "/")
    text += "=="
    return binascii.a2b_base64(text)  # Unlike `b64decode`, it makes no copy of the text.


@cached(LRUCache(_MOST_REMEMBERED), lambda url: hashlib.sha256(url.encode()).digest(), Lock())
def _examine(url: str) -> _Outcome:
    from PIL.Image import DecompressionBombError

    try:
        data = payload(url)
    except ValueError:
        return _Outcome("an image that is not valid base64")
    most = _MOST_JPEG_PIXELS if data.startswith(b"\xff\xd8") else _MOST_PIXELS
    too_large = _Outcome(f"an image of more than {most // 10**6} megapixels")
    try:
        with _open(data) as image:
            width, height = image.size
            if width * height > most:
                return too_large
            if max(width, height) > _LONGEST:
                return _Outcome("an image that is too long and thin")
            image.draft(None, (1, 1))
            with _decoding(image):
                image.crop((0, 0, 1, 1)).convert("RGB")  # Cropping decodes the whole image first.
    except DecompressionBombError:
        return too_large
    except Exception:  # Pillow's decoders raise many kinds.
        return _Outcome("an image that is damaged, or in a format such as HEIC or SVG")
    stretch_to, long = None, max(width, height)
    if long // _MOST_ASPECT >= min(width, height):
        long = min(long, _LONGEST_STRETCHED)
        short = long // _MOST_ASPECT + 1
        stretch_to = (long, short) if width > height else (short, long)
    return _Outcome("", (image.format or "png").lower(), not _is_read_as(url, data), stretch_to)


def _decoding(image: "Image") -> AbstractContextManager[object]:
    pixels = image.width * image.height
    cpu.check(pixels / _PIXELS_A_SECOND)
    return _one_large_at_a_time if pixels > _LARGE_PIXELS else nullcontext()


def _is_read_as(url: str, data: bytes) -> bool:
    try:
        return url.startswith("data:image/") and binascii.a2b_base64(url.partition(",")[2]) == data
    except ValueError:
        return False


def _open(data: bytes) -> "Image":
    from PIL import Image

    return Image.open(io.BytesIO(data), formats=_formats())


@cache
def _formats() -> list[str]:
    from PIL import Image

    Image.init()
    # Pillow warns of large or odd images, and a warning may quote the image's metadata.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # For EPS it would run Ghostscript on the caller's data, and IPTC can wrap an EPS file.
    return [name for name in Image.ID if name not in ("EPS", "IPTC")]


def _data_url(image_format: str, data: bytes) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(data).decode()}"
