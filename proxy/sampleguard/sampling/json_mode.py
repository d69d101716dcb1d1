"""`response_format`, on a server that ignores it, or enforces it from the first token."""

from sampleguard.apis.chat_body import answer_schema, forces_call, wants_json
from sampleguard.codec import as_object, decode_object, encode
from sampleguard.errors import refusal
from sampleguard.sampling import grammar
from sampleguard.sampling.conversation import fitting
from sampleguard.sampling.draft import Draft

_FIELD = "response_format"


def forbids_thinking(draft: Draft) -> bool:
    enforced = draft.backend.grammar_from_start and _FIELD not in draft.ignored_fields
    return enforced and wants_json(draft.body)


def breaks_split(draft: Draft) -> bool:
    """A server that is told to leave reasoning out applies a grammar to the thinking too."""
    own = any(name.startswith(("guided_", "structured_outputs")) for name in draft.body)
    has_grammar = own or forces_call(draft.body) or draft.api.wants_structure(draft.body)
    return has_grammar and draft.backend.omits_reasoning(draft.body)


def ask_for_json(draft: Draft, *, thinks: bool | None) -> bool:
    """Returns whether the answer may come with prose or a fence around its JSON."""
    if not (wanted := as_object(draft.body.get(_FIELD))):
        return False
    ignored, as_json = _FIELD in draft.ignored_fields, wants_json(draft.body)
    if not ignored and draft.backend.schemas == "xgrammar":
        _check_kind(wanted, as_json=as_json)
    if as_json or wanted.get("type") == "text":
        draft.handled.add(_FIELD)
    if not as_json or not (ignored or draft.backend.grammar_from_start):
        return False
    instruction = "Answer with JSON alone, with no code fence and no other text."
    if schema := answer_schema(draft.body):
        instruction += f" It must follow this JSON Schema: {encode(schema).decode()}"
    fitting.instruct(draft, instruction, _FIELD)
    if ignored or thinks:
        if not ignored:  # This model cannot stop thinking, and the grammar would not let it think.
            del draft.body[_FIELD]
        draft.note(_FIELD, "in_system_message", "not_enforced")
    elif draft.backend.schemas == "xgrammar" and wanted["type"] == "json_schema":
        kept, left_out = grammar.for_xgrammar(schema)
        if left_out or as_object(wanted["json_schema"]).get("schema") != schema:
            draft.body[_FIELD] = {"type": "json_schema", "json_schema": {"schema": kept}}
            draft.note(_FIELD, _without(left_out) or "respelled", "grammar")
    return bool(ignored or thinks or not schema)  # OVMS enforces no format that lacks a schema.


def drop_large_bounds(draft: Draft) -> None:
    for field in (_FIELD, "tools", "text", "output_config"):
        if draft.body.get(field):
            left_out = set[str]()
            kept = grammar.without_large_bounds(draft.body[field], left_out)
            if left_out:
                draft.put(field, kept, "grammar", _without(left_out))


def _check_kind(wanted: dict[str, object], *, as_json: bool) -> None:
    if not as_json and wanted.get("type") not in (None, "text", "text/plain"):
        raise refusal(_FIELD, f"The type of '{_FIELD}' must be text, json_object or json_schema.")
    if wanted.get("type") == "json_schema":
        given = wanted.get("json_schema")
        schema = as_object(given).get("schema", given)
        if not isinstance(decode_object(schema) if isinstance(schema, str) else schema, dict):
            raise refusal(_FIELD, f"'{_FIELD}.json_schema' must hold a JSON Schema as an object.")


def _without(keywords: set[str]) -> str:
    return "without_" + "+".join(sorted(keywords)) if keywords else ""
