"""The server's list of models, with their contexts and the names that policies add."""

from sampleguard.codec import as_objects, as_text, decode_object, encode
from sampleguard.upstream.profiles import Profiles

PATHS = ("/models", "/v1/models", "/v3/models")
_CONTEXT_KEYS = ("context_window", "context_length", "max_model_len")


async def completed(profiles: Profiles, body: bytes) -> bytes:
    listing = decode_object(body) or {}
    models = as_objects(listing.get("data"))
    taken = {as_text(model.get("id")) for model in models}
    entries = []
    for model in models:
        names = await profiles.further_names(as_text(model.get("id")))
        if context := await profiles.context_of(as_text(model.get("id"))):
            model = model | {key: model.get(key) or context for key in _CONTEXT_KEYS}
        entries += [model, *(model | {"id": name} for name in names if name not in taken)]
    return body if entries == models else encode(listing | {"data": entries})
