"""Results as Markdown, a row at a time, so that a long run shows what it has."""


def table(*headings):
    print()
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
