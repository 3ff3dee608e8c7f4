"""Split a graph file into fields: lines without their comments, or the cells of a stored table."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedadmm.arrays import Flags, Ints
from fedadmm.errors import InputError, Notes, counted
from fedadmm.read.graphs.edge_list import named_ends
from fedadmm.read.graphs.fields import MOST_TITLES, Fields
from fedadmm.read.limits import check_memory
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import is_number
from fedadmm.read.tables.delimited import SEPARATORS, records
from fedadmm.read.tables.layout import is_blank
from fedadmm.read.tables.table import Table
from fedadmm.read.text import line_count

_SKIPPED = r"^($|[#%]|//|```|sep=.$)"
_QUOTED = re.compile(r'"[^"]*"|\[,[0-9]+\]|\[[0-9]+,\]')  # or R's [,1] and [1,]
_SAMPLE = 200
_TUPLE = r'\([^()"]*,[^()"]*\)'
_MEMORY_PER_LINE = 150
_WEIGHT_ENTRY = r"""\{(?:.*,)?\s*['"]weight['"]\s*:\s*(?:np\.\w+\()?([^,})]*).*\}$"""
# Edges as Python prints them or people draw them, and their plain form. Nothing is run.
_REWRITES = (
    # (a, b) and [a, b],
    (r"^\s*[(\[]([^()\[\]]*,[^()\[\]]*)[)\]],?\s*$", r"\1"),
    # 'New York' 'Ohio'
    (r"""^\s*'([^'"]*)'([\s,;|])\s*'([^'"]*)'""", r'"\1"\2"\3"'),
    # a -- b and a -> b
    (r"^([^\t,;|]+?) +(?:--?|<?--?>|–|→) +([^\t,;|]+?);?\s*$", "\\1\t\\2"),
)


def split_fields(path: str, text: bytes, notes: Notes, separator: str | None = None) -> Fields:
    """Split at `separator`, or else at the one that the lines share."""
    needed = 2 * len(text) + _MEMORY_PER_LINE * line_count(text)
    check_memory(needed, f"Reading {path}", "Use a sparser graph.")
    breaks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
    lines = arrow.from_text(text, np.concatenate([[0], breaks, [len(text)]]))
    kept = ~arrow.matching(pc.utf8_trim_whitespace(lines), _SKIPPED)
    _tell_of_late_comments(path, lines, kept, notes)
    lines, numbers = pc.filter(lines, arrow.from_numpy(kept)), np.flatnonzero(kept) + 1
    if separator is None:
        lines = _in_plain_notation(lines)
        separator = _separator(_without_dictionaries(lines[:_SAMPLE], weighted=False))
    if arrow.holds_byte(lines, b"#") or arrow.holds_byte(lines, b"%"):
        lines = _without_closing_comments(path, lines, numbers, separator, notes)
    if b"{" in text:
        lines = _without_dictionaries(lines, weighted=bool(re.search(rb"""['"]weight['"]""", text)))
    quoted = bool(arrow.matching(lines[:_SAMPLE], '^"').all())
    if arrow.holds_byte(lines, b'"'):
        if _needs_its_quotes(lines, separator):
            return replace(_split_quoted(path, lines, numbers, separator), quoted=quoted)
        lines = pc.replace_substring(lines, '"', "")
    if separator == " ":
        split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    else:
        split = pc.split_pattern(lines, separator)
    widths = arrow.to_numpy(pc.list_value_length(split), np.int64)
    fields = Fields.trimmed(path, pc.list_flatten(split), widths, numbers, separator)
    return replace(fields, quoted=quoted)


def _tell_of_late_comments(path: str, lines: arrow.Array, kept: Flags, notes: Notes) -> None:
    """Below the first edge, ``#a,b`` might be an edge of the node ``#a``."""
    skipped = np.flatnonzero(~kept & np.logical_or.accumulate(kept))
    late = skipped[arrow.matching(lines.take(arrow.from_numpy(skipped)), r"^\s*[#%][^\s#%]")]
    if len(late):
        notes.say(
            f"Took {counted(len(late), 'line')} among the edges for comments, first at {path}, "
            f"line {late[0] + 1}. A name that begins with # or % needs quotes."
        )


def _without_closing_comments(
    path: str, lines: arrow.Array, numbers: Ints, separator: str, notes: Notes
) -> arrow.Array:
    """Where names may hold spaces, ``Ward #5`` is a name, and ``Ward # 5`` if a line begins so."""
    unquoted = r'(?:[^"]|"[^"]*")*?'
    if separator == " ":
        lines = pc.replace_substring_regex(lines, rf"^({unquoted})[ \t][#%] .*", r"\1")
        pair = r'\s*(?:(?:[^"\s]+|"[^"]*")\s+){2}'
        return pc.replace_substring_regex(lines, rf"^({pair}(?:[^\s#%\"]+\s+)?)[#%].*", r"\1")
    mark = re.escape(separator)
    comment = rf"^({unquoted}{mark}{unquoted})[ \t][#%] [^0-9].*"
    found = arrow.matching(lines, comment)
    if not found.any() or arrow.matching(lines, rf"^[^{mark}]* [#%] ").any():
        return lines
    notes.say(
        f"Took what follows # or % for a comment, first at {path}, line {numbers[found.argmax()]}. "
        "If it is part of a name, put the name in quotes."
    )
    return pc.replace_substring_regex(lines, comment, r"\1")


def _separator(lines: arrow.Array) -> str:
    """The one in a header of known words; else the mark that most lines hold; else spaces."""
    sample: list[str] = [line.split(" # ")[0].strip(" \n") for line in lines.to_pylist()]
    for line, mark in itertools.product(sample[:MOST_TITLES], [*SEPARATORS, " "]):
        if named_ends(line.split(mark)) and (mark != " " or line is sample[0]):
            return mark
    several = [
        line for line in (_QUOTED.sub("q", s) for s in sample) if re.search(r"[\s;|,]", line)
    ]
    mark = max(SEPARATORS, key=lambda mark: sum(mark in line for line in several))
    holding = [line for line in several if mark in line]
    if 2 * len(holding) <= len(several):
        return " "
    if mark == "\t" and len(holding) < len(several) and all(len(s.split()) < 4 for s in several):
        return " "  # typed with tabs here and spaces there
    if mark == "\t" and all(" " in s and all(map(is_number, s.split())) for s in holding):
        return " "
    return " " if mark == "," and all(map(_ends_in_decimal_comma, holding)) else mark


def _ends_in_decimal_comma(line: str) -> bool:
    return bool(re.fullmatch(r"[^\s,]+\s+[^\s,]+\s+[0-9]+,[0-9]+", line))


def _needs_its_quotes(lines: arrow.Array, separator: str) -> bool:
    """R quotes every name, though few hold a separator or a quote."""
    mark = r"\s" if separator == " " else re.escape(separator)
    least = "+" if separator == " " else "*"
    field = f'(?:"[^"{mark}]{least}"|[^"{mark}]*)'
    return not arrow.matching(lines, rf"^{field}(?:[{mark}]{field})*\s*$").all()


def _split_quoted(path: str, lines: arrow.Array, numbers: Ints, separator: str) -> Fields:
    """Split through Python's csv, with every line back in its place so that errors name it."""
    placed = [""] * int(numbers[-1])
    for number, line in zip(numbers.tolist(), lines.to_pylist(), strict=True):
        placed[number - 1] = line.rstrip("\n")
    text = "\n".join(placed)
    if separator == " ":
        text = text.replace("\t", " ")
    found = list(records(path, text.encode(), separator))
    for record in found:
        if record.last_line > record.line and separator == " ":
            raise InputError(f'{path}, line {record.line}: a quote (") is not closed. Close it.')
    return Fields.of_rows(path, [r.cells for r in found], [r.line for r in found], separator)


def _in_plain_notation(lines: arrow.Array) -> arrow.Array:
    """Undo each notation that most of the first lines are in."""
    if arrow.matching(lines[:_SAMPLE], rf"^\s*{_TUPLE}[\s,;|]+{_TUPLE}").any():  # networkx's grids
        lines = pc.replace_substring_regex(lines, _TUPLE, r'"\0"')
    for pattern, plain in _REWRITES:
        found = arrow.matching(lines[:_SAMPLE], pattern)
        if 2 * found.sum() > len(found):
            lines = pc.replace_substring_regex(lines, pattern, plain)
    return lines


def _without_dictionaries(lines: arrow.Array, weighted: bool) -> arrow.Array:
    """Replace networkx's ``{'weight': 2, ...}`` by the weight, which is 1 where there is none."""
    lines = pc.utf8_rtrim_whitespace(lines)
    lines = pc.replace_substring_regex(lines, r"([\s,;|])" + _WEIGHT_ENTRY, r"\1\2")
    others = r"""([\s,;|])\{(['"].*)?\}$"""
    return pc.replace_substring_regex(lines, others, r"\11" if weighted else "")


def table_fields(table: Table) -> Fields:
    path = table.path
    if not table.columns:
        return Fields.of_rows(path, [], [])
    columns = []
    for name, cells in zip(table.columns, table.stored, strict=True):
        codes, labels = cells.labels()
        rows = arrow.from_numpy(np.append(len(labels), codes))
        columns.append(arrow.from_strings([*labels, name]).take(rows))
    height, width = len(table) + 1, len(columns)
    by_row = np.arange(height * width).reshape(width, height).T.ravel()
    flat = pa.concat_arrays(columns).take(arrow.from_numpy(by_row))
    fields = Fields.trimmed(path, flat, np.full(height, width), np.append(0, table.lines), ",")
    return replace(fields, unit="row")


def workbook_fields(path: str, data: bytes, wanted: str | None, notes: Notes) -> Fields:
    """The sheet that is called edges or has a source and a target; failing that, the `wanted`."""
    from fedadmm.read.tables.workbook import one_sheet, read_sheets

    sheets = read_sheets(path, data)
    rows = {name: list(sheet.values()) for name, sheet in sheets.items()}
    names = [n for n in sheets if not all(is_blank(row[1:]) for row in rows[n])] or list(sheets)
    headed = [
        n for n in names if n.lower() == "edges" or any(map(named_ends, rows[n][:MOST_TITLES]))
    ]
    remedy = "Name the graph's with --sheet, or call it edges."
    sheet = one_sheet(path, sheets, headed or names, wanted, remedy, notes)
    return replace(Fields.of_rows(path, list(sheet.values()), list(sheet)), unit="row")
