"""The parts of a self-contained page. Every function escapes the text that it is given."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from math import inf
from typing import Any

from fedadmm import __version__
from fedadmm.errors import Notes

# The page runs no script and fetches nothing, whatever the names in it may be.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Html(str):
    """Text that is markup already."""


def tag(name: str, *content: Any, **attributes: str) -> Html:
    """An element. The attribute ``class`` is spelled ``kind``."""
    listed = "".join(
        f' {"class" if key == "kind" else key}="{escape(value)}"'
        for key, value in attributes.items()
    )
    inner = "".join(part if isinstance(part, Html) else escape(str(part)) for part in content)
    return Html(f"<{name}{listed}>{inner}</{name}>")


def document(title: str, *body: Html) -> bytes:
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    page = tag("main", *body, tag("footer", f"Made by fedadmm {__version__}"))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{tag('title', title)}<style>{style}</style></head><body>{page}</body></html>\n"
    ).encode(errors="replace")


def header(command: str, title: str, texts: Iterable[str], notes: Notes, tone: str = "") -> Html:
    """The top of a page. Its `tone` is good, plain, caution or bad."""
    return tag(
        "header",
        tag("p", command, kind="eyebrow"),
        tag("h1", title),
        *(tag("p", text) for text in texts),
        bullets(notes.warnings, "warnings"),
        bullets(notes.facts, "notes"),
        kind="caution" if notes.warnings and tone == "good" else tone,
    )


def section(title: str, *content: Html) -> Html:
    return tag("section", tag("h2", title), *content)


def figure(svg: bytes, description: str) -> Html:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    image = Html(f'<img alt="{escape(description.split(". ")[0])}" src="{source}">')
    return tag("figure", image, tag("figcaption", description))


def bullets(lines: list[str], kind: str) -> Html:
    items = [tag("li", line) for line in lines]
    return tag("ul", *items, kind=kind) if items else Html()


def table(head: Sequence[str], rows: Sequence[Sequence[Any]], numbers_from: float = inf) -> Html:
    """Columns of numbers, as those from `numbers_from` on are, are set to the right."""
    kinds = [
        "number" if j >= numbers_from or any(_is_number(row[j]) for row in rows) else "text"
        for j in range(len(head))
    ]

    def line(cell: str, values: Sequence[Any]) -> Html:
        cells = zip(map(shown, values), kinds, strict=True)
        return tag("tr", *(tag(cell, value, kind=kind) for value, kind in cells))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", head)), body), kind="scroll")


def folded(title: str, *content: Html) -> Html:
    return tag("details", tag("summary", title), *content)


def listing(title: str, values: dict[str, Any]) -> Html:
    """A folded table of the values that are set."""
    rows = [[name, shown(x)[:500]] for name, x in values.items() if x not in (None, [])]
    return folded(title, table(["Name", "Value"], rows))


def shown(value: Any) -> str:
    """A value for reading: four significant digits, and nothing for a missing one."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    if not _is_number(value):
        return str(value)
    whole = abs(value) < 1e12 and (abs(value) >= 1000 or value == int(value))
    return (f"{round(value):,}" if whole else f"{value:.4g}").replace("-", "−")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
