"""What graph files hold and tables do not: comments, arrows and networkx's dictionaries.

They are rewritten line for line, so that messages still name the right one. Nothing is run.
"""

import itertools
import re

import numpy as np
import pyarrow.compute as pc

from fedadmm.errors import Notes, counted
from fedadmm.read.graphs.edge_list import MOST_TITLES, named_ends
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import is_number
from fedadmm.read.tables.delimited import SEPARATORS, find_separator, first_lines

_COMMENT = r"^\s*([#%]|//|```|sep=.$)"
_WEIGHT_ENTRY = r"""\{(?:.*,)?\s*['"]weight['"]\s*:\s*(?:np\.\w+\()?([^,})]*).*\}\s*$"""
_ARROW = r"^([^\t,;|]+?) +(?:--?|<?--?>|–|→) +([^\t,;|]+?);?\s*$"  # a -- b and a -> b


def as_delimited(path: str, text: bytes, notes: Notes) -> tuple[bytes, str]:
    """The text as a plain table, and its separator."""
    lines = pc.split_pattern(arrow.from_text(text), "\n").flatten()
    lines = _without_comments(path, lines, notes)
    if 2 * arrow.matching(top := _top(lines), _ARROW).sum() > len(top):
        lines = pc.replace_substring_regex(lines, _ARROW, "\\1\t\\2")
    if b"{" in text:  # networkx's {'weight': 2, ...}; an edge without one has weight 1
        default = r"\11" if re.search(rb"""['"]weight['"]""", text) else ""
        lines = pc.replace_substring_regex(lines, r"([\s,;|])" + _WEIGHT_ENTRY, r"\1\2")
        lines = pc.replace_substring_regex(lines, r"""([\s,;|])\{(['"].*)?\}\s*$""", default)
    separator = _separator(first_lines(arrow.joined(_top(lines))))
    if arrow.holds_byte(lines, b"#") or arrow.holds_byte(lines, b"%"):
        lines = _without_closing_comments(path, lines, separator, notes)
    return arrow.joined(lines), separator


def _top(lines: arrow.Array) -> arrow.Array:
    filled = arrow.to_numpy(pc.binary_length(lines[:100_000]), np.int64) > 0
    return lines.take(arrow.from_numpy(np.flatnonzero(filled)[:200]))


def _separator(head: list[str]) -> str:
    """The one in a header of known words; else a table's, unless spaces fit the lines better."""
    lines = [line.split(" # ")[0].lstrip(" ").rstrip(" " + SEPARATORS) for line in head]
    lines = [line for line in lines if re.search(r"[\s;|,]", line)]  # not names that stand alone
    for line, mark in itertools.product(lines[:MOST_TITLES], [*SEPARATORS, " "]):
        if named_ends(line.split(mark)) and (mark != " " or line is lines[0]):
            return mark
    mark = find_separator(lines) or " "
    holding = [line for line in lines if mark in line]
    if mark == "\t":  # typed with tabs here and spaces there
        mixed = len(holding) < len(lines) and all(len(line.split()) < 4 for line in lines)
        numbers = all(" " in line and all(map(is_number, line.split())) for line in holding)
        return " " if mixed or numbers else mark
    decimals = all(re.fullmatch(r"[^\s,]+\s+[^\s,]+\s+[0-9]+,[0-9]+", line) for line in holding)
    return " " if decimals or 2 * len(holding) <= len(lines) else mark


def _without_comments(path: str, lines: arrow.Array, notes: Notes) -> arrow.Array:
    """Below the first edge, ``#a,b`` might be an edge of the node ``#a``, so that is said."""
    comments = arrow.matching(lines, _COMMENT)
    if not comments.any():
        return lines
    filled = arrow.to_numpy(pc.binary_length(lines), np.int64) > 0
    late = np.flatnonzero(comments & np.logical_or.accumulate(filled & ~comments))
    late = late[arrow.matching(lines.take(arrow.from_numpy(late)), r"^\s*[#%][^\s#%]")]
    if len(late):
        notes.say(
            f"Took {counted(len(late), 'line')} among the edges for comments, first at {path}, "
            f"line {late[0] + 1}. A name that begins with # or % needs quotes."
        )
    return pc.if_else(arrow.from_numpy(comments), arrow.from_strings([""])[0], lines)


def _without_closing_comments(
    path: str, lines: arrow.Array, separator: str, notes: Notes
) -> arrow.Array:
    """Where names may hold spaces, ``Ward #5`` is a name, and ``Ward # 5`` if a line begins so."""
    unquoted = r'(?:[^"]|"[^"]*")*?'
    if separator == " ":
        lines = pc.replace_substring_regex(lines, rf"^({unquoted})[ \t][#%] .*", r"\1")
        pair = r'\s*(?:(?:[^"\s]+|"[^"]*")\s+){2}'
        return pc.replace_substring_regex(lines, rf"^({pair}(?:[^\s#%\"]+\s+)?)[#%].*", r"\1")
    comment = rf"^({unquoted}[{separator}]{unquoted})[ \t][#%] [^0-9].*"
    found = arrow.matching(lines, comment)
    if not found.any() or arrow.matching(lines, rf"^[^{separator}]* [#%] ").any():
        return lines
    notes.say(
        f"Took what follows # or % for a comment, first at {path}, line {found.argmax() + 1}. "
        "If it is part of a name, put the name in quotes."
    )
    return pc.replace_substring_regex(lines, comment, r"\1")
