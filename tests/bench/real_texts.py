"""Real texts as replies, with tools on offer: python -m tests.bench.real_texts

The texts are those of the loop benchmark. Each doc, and each file of this repository, goes through
the reply stages of each kind of bundled policy. Each other source file takes the next kind in turn.
It prints each text that gains a call or is changed.
"""

from sampleguard.apis import CHAT
from sampleguard.backends import Backend
from sampleguard.events import Delta
from sampleguard.generation.stages import stages_for
from sampleguard.policy import Library
from sampleguard.reply.control import tokens_of
from sampleguard.sampling import Request, make_plan
from tests.bench.false_cuts import DOCS, texts
from tests.bench.tables import row, table
from tests.support.callers import HI
from tests.support.calls import SCHEMAS, offer

TOOLS = offer(SCHEMAS | dict.fromkeys(("bash", "read", "search", "get_weather"), SCHEMAS["note"]))


def plans():
    library, found = Library(), {}
    for name, document in library.bundled.items():
        policy = library.policy_of(document)
        plan = make_plan(Request(CHAT, {"messages": HI, "tools": TOOLS}, Backend(), policy, name))
        settings = policy.settings
        kind = (settings.tool_calls, settings.reasoning.format, settings.mend_tables)
        found.setdefault((*kind, tokens_of(policy.layers)), plan)
    return list(found.values())


def reply_to(plan, text):
    delta = Delta(content=f"Here:\n{text}", reasoning="Hm.", finish="stop")
    for stage in stages_for(plan, {}, lambda fault: None, 0, True):
        delta = stage.feed(delta, last=True)
    return delta


def main():
    kinds, count, changed, called = plans(), 0, 0, 0
    for _, path, text in texts():
        count += 1
        is_doc, is_ours = (path.suffix or path.name) in DOCS, "site-packages" not in path.parts
        chosen = kinds if is_doc or is_ours else [kinds[count % len(kinds)]]
        replies = {plan.request.model: reply_to(plan, text) for plan in chosen}
        differ = [name for name, reply in replies.items() if reply.content != f"Here:\n{text}"]
        calls = [name for name, reply in replies.items() if reply.calls]
        changed, called = changed + bool(differ), called + bool(calls)
        if differ:
            print(path, "changed under", *differ, *(["and called under", *calls] if calls else []))
    table("Texts", "Kinds of policy", "Changed under any", "Gained a call")
    row(count, len(kinds), changed, called)


if __name__ == "__main__":
    main()
