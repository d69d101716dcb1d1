"""HTML in which every string is text, unless it was made here."""

import html


class Markup(str):
    """HTML of our own. Any other string is text, and is escaped."""


def tag(selector: str, *children: str, **attributes: str) -> Markup:
    name, *classes = selector.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    written = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    inner = "".join(c if isinstance(c, Markup) else html.escape(c) for c in children)
    return Markup(f"<{name}{written}>{inner}</{name}>")


def badge(tone: str, text: str) -> Markup:
    return tag(f"span.badge.{tone}", text)
