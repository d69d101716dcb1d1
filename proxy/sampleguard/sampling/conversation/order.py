"""The repairs in their order, the mildest first, and the rules that call for each."""

from collections.abc import Callable
from typing import TypeAlias

from sampleguard.apis.choices import without
from sampleguard.backends import Backend
from sampleguard.codec import Json
from sampleguard.policy.schema import PolicyFile
from sampleguard.sampling.conversation import arguments, rendering, repairs

Repair: TypeAlias = Callable[[Json], Json]
TOOL_CONTROLS = ("tool_choice", "parallel_tool_calls")


def _on_body(step: Callable[[list[Json]], list[Json]]) -> Repair:
    field = "tools" if step is repairs.complete_tools else "messages"
    return lambda body: body | {field: step(body[field])} if body.get(field) else body


def _drop_tool_controls(body: Json) -> Json:
    return without(body, TOOL_CONTROLS)


def with_template(backend: Backend, body: Json) -> list[Repair]:
    """Those that are tried when the template is at hand and fails."""
    steps = (
        repairs.complete_tools,
        repairs.drop_empty_calls,
        arguments.as_objects,
        repairs.developer_as_system,
        repairs.one_system_message,
        repairs.split_channels,
        repairs.preamble_as_thinking,
        repairs.orphans_as_user,
        repairs.nine_character_ids,
        repairs.one_call_a_turn,
        repairs.open_with_user,
        repairs.answer_results,
        repairs.join_neighbours,
        # A template may work without these, so they come last.
        repairs.fill_empty_messages,
        repairs.tools_as_text,
        repairs.join_neighbours,
        repairs.system_as_user,
        repairs.join_neighbours,
    )
    instructed = rendering.adds_system_message(backend, body)
    return [*map(_on_body, steps)] + ([_drop_tool_controls] if instructed else [])


def without_template(backend: Backend, policy: PolicyFile, body: Json) -> list[Repair]:
    """A server that checks messages may have a better template, so tool turns keep their form."""
    rules, fatal = policy.template, not backend.checks_messages
    if backend.renders_as == "its own":
        return [_on_body(arguments.as_json)]
    no_system = rules.roles and "system" not in rules.roles
    # A server that flattens messages always decodes the arguments.
    wrong_arguments = rules.tool_arguments == "text" and backend.renders_as == "flattened"
    no_tools = (rules.roles and "tool" not in rules.roles) or wrong_arguments
    # Where a template's error fails the generation, those that suit every model are made unasked.
    steps = (
        (repairs.complete_tools, fatal and (rules.full_tools or not policy.family)),
        (repairs.drop_empty_calls, fatal),
        (arguments.as_json, backend.known and not fatal),
        (arguments.as_objects, fatal or rules.tool_arguments == "object"),
        (repairs.one_system_message, fatal or rules.system == "first"),
        (repairs.split_channels, fatal or rules.reasoning_key == "thinking"),
        (repairs.preamble_as_thinking, fatal),
        (repairs.orphans_as_user, fatal),
        (repairs.fill_empty_answers, fatal),
        (repairs.nine_character_ids, rules.call_ids == "nine"),
        (repairs.one_call_a_turn, fatal and rules.single_call),
        (repairs.tools_as_text, fatal and no_tools),
        (repairs.system_as_user, no_system),
        (repairs.have_user, fatal or rules.needs_user),
        (repairs.open_with_user, rules.alternate),
        (repairs.answer_results, fatal and rules.alternate),
        (repairs.join_neighbours, rules.alternate or (fatal and not policy.family)),
    )
    chosen = [_on_body(step) for step, needed in steps if needed]
    instructed = no_system and rendering.adds_system_message(backend, body)
    return [*chosen, _drop_tool_controls] if instructed else chosen
