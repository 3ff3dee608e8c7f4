"""The parts of a self-contained page. Every function escapes the text that it is given."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from math import inf
from pathlib import Path
from typing import Any

from fedadmm import __version__
from fedadmm.errors import Notes
from fedadmm.store.write import atomic

# The page runs no script and fetches nothing, whatever the names in it may be.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Html(str):
    """Text that is markup already."""


def tag(name: str, *content: Any, **attributes: str) -> Html:
    """An element. The attribute ``class`` is spelled ``kind``."""
    named = {"class" if key == "kind" else key: value for key, value in attributes.items()}
    listed = "".join(f' {key}="{escape(value)}"' for key, value in named.items())
    inner = "".join(part if isinstance(part, Html) else escape(str(part)) for part in content)
    return Html(f"<{name}{listed}>{inner}</{name}>")


def write_page(path: Path, name: str, body: Iterable[Html]) -> None:
    style = Path(__file__).with_name("page.css").read_text("utf-8")
    main = tag("main", *body, tag("footer", f"Made by fedadmm {__version__}"))
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><style>{style}</style>'
        f"{tag('title', name, ' · fedadmm')}</head><body>{main}</body></html>\n"
    )
    with atomic(path) as file:
        file.write(page.encode(errors="replace"))


def header(command: str, title: str, texts: Iterable[str], notes: Notes, tone: str = "") -> Html:
    """The top of a page. Its `tone` is good, bad or none."""
    return tag(
        "header",
        tag("p", command, kind="eyebrow"),
        tag("h1", title),
        *(tag("p", text) for text in texts),
        bullets(notes.warnings, "warnings"),
        bullets(notes.facts, "notes"),
        kind="caution" if notes.warnings and tone == "good" else tone,
    )


def aside(text: str) -> Html:
    return tag("p", text, kind="aside")


def figure(svg: bytes, description: str) -> Html:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    image = Html(f'<img alt="{escape(description.split(". ")[0])}" src="{source}">')
    return tag("figure", image, tag("figcaption", description))


def bullets(lines: list[str], kind: str, most: int = 30) -> Html:
    items = [tag("li", line[:2000]) for line in lines[:most]]
    items += [tag("li", f"There are {len(lines) - most:,} more.")] * (len(lines) > most)
    return tag("ul", *items, kind=kind) if items else Html()


def table(lines: Sequence[Sequence[Any]], numbers_from: float = inf) -> Html:
    """The head comes first. Numbers, and the columns from `numbers_from` on, are set right."""

    def line(cell: str, values: Sequence[Any]) -> Html:
        return tag("tr", *(tag(cell, _shown(x), kind=kinds[j]) for j, x in enumerate(values)))

    numeric = [j >= numbers_from or isinstance(x, int | float) for j, x in enumerate(lines[-1])]
    kinds = ["number" if right else "text" for right in numeric]
    body = tag("tbody", *(line("td", row) for row in lines[1:]))
    return tag("div", tag("table", tag("thead", line("th", lines[0])), body), kind="scroll")


def folded(title: str, *content: Html) -> Html:
    return tag("details", tag("summary", title), *content)


def listing(title: str, values: dict[str, Any]) -> Html:
    """A folded table of the values that are set."""
    rows = ([name, _shown(x)[:500]] for name, x in values.items() if x not in (None, []))
    return folded(title, table([["Name", "Value"], *rows]))


def _shown(value: Any) -> str:
    """A value for reading: four significant digits, and nothing for a missing one."""
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    text = f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:z.4g}"
    return text.replace("-", "−").replace("nan", "")
