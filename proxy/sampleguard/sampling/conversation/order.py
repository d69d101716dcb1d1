"""The repairs in their order, the mildest first, each with the rule that calls for it."""

from collections.abc import Callable
from typing import TypeAlias

from sampleguard.backends import Backend
from sampleguard.codec import Json
from sampleguard.policy.schema import PolicyFile
from sampleguard.sampling.conversation import arguments, rendering, repairs

Repair: TypeAlias = Callable[[Json], Json]
TOOL_CONTROLS = ("tool_choice", "parallel_tool_calls")


def _of(field: str, step: Callable[[list[Json]], list[Json]]) -> Repair:
    return lambda body: body | {field: step(body[field])} if body.get(field) else body


def _drop_tool_controls(body: Json) -> Json:
    return {name: value for name, value in body.items() if name not in TOOL_CONTROLS}


# `template` marks those that are tried when the template is at hand and fails. `fatal` marks those
# that suit every model, and are made unasked where a template's error fails the generation.
_ORDER = [
    (_of("tools" if step is repairs.complete_tools else "messages", step), frozenset(rules.split()))
    for step, rules in (
        (repairs.complete_tools, "template full_tools"),
        (repairs.drop_empty_calls, "template fatal"),
        (arguments.as_json, "json_arguments"),
        (arguments.as_objects, "template fatal object_arguments"),
        (repairs.developer_as_system, "template"),
        (repairs.one_system_message, "template fatal system_first"),
        (repairs.split_channels, "template fatal channels"),
        (repairs.preamble_as_thinking, "template fatal"),
        (repairs.orphans_as_user, "template fatal"),
        (repairs.fill_empty_answers, "fatal"),
        (repairs.nine_character_ids, "template nine"),
        (repairs.one_call_a_turn, "template single_call"),
        (repairs.tools_as_text, "no_tools"),
        (repairs.system_as_user, "no_system"),
        (repairs.have_user, "fatal needs_user"),
        (repairs.open_with_user, "template alternate"),
        (repairs.answer_results, "template answer_results"),
        (repairs.join_neighbours, "template alternate join"),
        # A template may work without these, so with one at hand they come last.
        (repairs.fill_empty_messages, "template"),
        (repairs.tools_as_text, "template"),
        (repairs.join_neighbours, "template"),
        (repairs.system_as_user, "template"),
        (repairs.join_neighbours, "template"),
    )
] + [(_drop_tool_controls, frozenset({"no_instruction"}))]


def with_template(backend: Backend, body: Json) -> list[Repair]:
    return _chosen(template=True, no_instruction=rendering.adds_system_message(backend, body))


def without_template(backend: Backend, policy: PolicyFile, body: Json) -> list[Repair]:
    """A server that checks messages may have a better template, so tool turns keep their form."""
    rules, fatal = policy.template, not backend.checks_messages
    if backend.renders_as == "its own":
        return _chosen(json_arguments=True)
    no_system = rules.roles and "system" not in rules.roles
    # A server that flattens messages always decodes the arguments.
    wrong_arguments = rules.tool_arguments == "text" and backend.renders_as == "flattened"
    return _chosen(
        fatal=fatal,
        json_arguments=backend.known and not fatal,
        object_arguments=rules.tool_arguments == "object",
        system_first=rules.system == "first",
        channels=rules.reasoning_key == "thinking",
        nine=rules.call_ids == "nine",
        needs_user=rules.needs_user,
        alternate=rules.alternate,
        no_system=no_system,
        no_instruction=no_system and rendering.adds_system_message(backend, body),
        no_tools=fatal and ((rules.roles and "tool" not in rules.roles) or wrong_arguments),
        full_tools=fatal and (rules.full_tools or not policy.family),
        single_call=fatal and rules.single_call,
        answer_results=fatal and rules.alternate,
        join=fatal and not policy.family,
    )


def _chosen(**rules: object) -> list[Repair]:
    holding = {name for name, holds in rules.items() if holds}
    return [repair for repair, names in _ORDER if not names.isdisjoint(holding)]
