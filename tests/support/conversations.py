"""Conversations that chat clients and agents send every day."""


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
