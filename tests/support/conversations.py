"""Conversations that chat clients and agents send every day."""

import json


def talk(*turns):
    pairs = (turn.split(":", 1) for turn in turns)
    return [{"role": None if role == "null" else role, "content": text} for role, text in pairs]


def calls(*arguments, **more):
    """An assistant's turn with one call for each of the arguments, and then their results."""
    ids = [f"call_{at:024}" for at in range(len(arguments))]
    made = [
        {"id": id_, "type": "function", "function": {"name": "read_note", "arguments": each}}
        for id_, each in zip(ids, arguments, strict=True)
    ]
    results = [{"role": "tool", "tool_call_id": id_, "content": "eggs"} for id_ in ids]
    return [{"role": "assistant", "content": None, "tool_calls": made, **more}, *results]


def _tool(**function):
    return [{"type": "function", "function": {"name": "read_note", **function}}]


_SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string", "description": "Its title"}},
}
TOOLS = _tool(description="Read a note", parameters=_SCHEMA)
TITLE = '{"title": "shopping"}'
ASK = talk("user:Read my note.")
_HELLO = {"role": "assistant", "content": "Hello."}


def _agent(*messages, **fields):
    return {"messages": list(messages), "tools": TOOLS} | fields


EVERYDAY = {
    "a question": {"messages": ASK},
    "a system prompt": {"messages": talk("system:Be brief.", "user:Hi")},
    "three turns": {"messages": talk("user:Hi", "assistant:Hello.", "user:Why?")},
    "text in parts": {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]},
    "the developer role": {"messages": talk("developer:Be brief.", "user:Hi")},
    "two system messages": {"messages": talk("system:Be brief.", "system:Be kind.", "user:Hi")},
    "a late system message": {
        "messages": talk("user:Hi", "assistant:Hello.", "system:Be brief.", "user:Why?")
    },
    "only a system message": {"messages": talk("system:Write a poem.")},
    "two user messages": {"messages": talk("user:Hi", "user:Are you there?")},
    "a greeting first": {"messages": talk("assistant:Welcome.", "user:Hi")},
    "an empty past answer": {"messages": talk("user:Hi", "assistant:", "user:Hello?")},
    "past reasoning": {"messages": [*ASK, _HELLO | {"reasoning_content": "Greet."}, *ASK]},
    "null tool calls": {"messages": [*ASK, _HELLO | {"tool_calls": None}, *ASK]},
    "an empty list of tool calls": {"messages": [*ASK, _HELLO | {"tool_calls": []}, *ASK]},
    "tools on offer": _agent(*ASK),
    "a tool with no description": _agent(*ASK, tools=_tool(parameters=_SCHEMA)),
    "a tool with no parameters": _agent(*ASK, tools=_tool(description="Read the note")),
    "a required call": _agent(*ASK, tool_choice="required"),
    "one call at most": _agent(*ASK, parallel_tool_calls=False),
    "a tool's result": _agent(*ASK, *calls(TITLE)),
    "two calls in a turn": _agent(*ASK, *calls(TITLE, TITLE)),
    "empty arguments": _agent(*ASK, *calls("")),
    "cut arguments": _agent(*ASK, *calls('{"title": "shop')),
    "a user after a result": _agent(*ASK, *calls(TITLE), *talk("user:Stop.")),
    "a result whose call was trimmed": _agent(calls(TITLE)[1], _HELLO, *ASK),
}


def _parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def _takes(**properties):
    return _tool(description="Read a note", parameters={"type": "object", "properties": properties})


_CALL = calls(TITLE)
# Written after the rules were tuned on EVERYDAY.
FURTHER = {
    "pydantic tool": _agent(
        *ASK,
        tools=_tool(
            description="Read",
            strict=True,
            parameters={
                "type": "object",
                "$defs": {"Tag": {"type": "object", "properties": {"n": {"type": "string"}}}},
                "properties": {
                    "tag": {"$ref": "#/$defs/Tag"},
                    "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
                },
                "required": ["tag"],
                "additionalProperties": False,
            },
        ),
    ),
    "nullable and arrays": _agent(
        *ASK,
        tools=_takes(
            a={"type": ["string", "null"]},
            b={"type": "array"},
            c={
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {"x": {"type": "integer", "enum": [1, 2]}},
                },
            },
        ),
    ),
    "enum with number default": _agent(
        *ASK, tools=_takes(level={"type": "integer", "enum": [1, 2, 3], "default": 1})
    ),
    "empty parameters": _agent(*ASK, tools=_tool(description="Time", parameters={})),
    "named tool choice": _agent(
        *talk("system:Be brief."),
        *ASK,
        tool_choice={"type": "function", "function": {"name": "read_note"}},
    ),
    "history with calls, no tools": {
        "messages": [*ASK, *_CALL, *talk("assistant:Eggs.", "user:Summarise this chat.")]
    },
    "agent loop with preamble and reasoning": _agent(
        *talk("system:You code."),
        *ASK,
        *calls(TITLE, content="Let me look.", reasoning_content="Need it."),
        *calls(
            '{"title":"b","n":2,"deep":{"a":[1,null,true]}}',
            content="Again.",
            reasoning_content="More.",
        ),
    ),
    "all in parts": _agent(
        {"role": "system", "content": _parts("A", "B")},
        {"role": "user", "content": _parts("Hi", "<env>x</env>")},
        _CALL[0] | {"content": _parts("Looking")},
        _CALL[1] | {"content": _parts("eggs", "milk")},
    ),
    "empty result": _agent(*ASK, _CALL[0], _CALL[1] | {"content": ""}),
    "prefill": {"messages": talk("user:List three fruits.", "assistant:1.")},
    "reminder after a result": _agent(
        *talk("system:You code."), *ASK, *_CALL, *talk("system:Remember the todo list.")
    ),
    "interrupted call": _agent(*ASK, _CALL[0], *talk("user:Never mind.")),
    "sdk dump": {
        "messages": [
            *ASK,
            _HELLO
            | {
                "refusal": None,
                "annotations": [],
                "audio": None,
                "function_call": None,
                "tool_calls": None,
                "reasoning_content": None,
            },
            *ASK,
        ]
    },
    "roleplay": {
        "messages": talk(
            "system:You are Ann.",
            "system:[Start]",
            "assistant:Hi.",
            "assistant:Anyone?",
            "user:Hi",
            "system:Stay in character.",
        )
    },
    "think tags in history, json": {
        "messages": talk("user:Hi", "assistant:<think>\nhm\n</think>\n\nHello.", "user:As JSON"),
        "response_format": {"type": "json_object"},
    },
    "effort high": {"messages": ASK, "reasoning_effort": "high"},
    "double encoded": _agent(*ASK, *calls(json.dumps(TITLE))),
    "compacted agent": _agent(*talk("system:You code.", "assistant:Summary so far."), *_CALL),
}
