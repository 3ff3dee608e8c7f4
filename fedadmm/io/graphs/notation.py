"""Edges as Python prints them or people draw them, rewritten as plain fields. Nothing is run."""

import pyarrow.compute as pc

from fedadmm.io.tables import arrow

_WEIGHT_ENTRY = r"""\{(?:.*,)?\s*['"]weight['"]\s*:\s*(?:np\.\w+\()?([^,})]*).*\}$"""
_SAMPLE = 200
_REWRITES = (
    # (0, 0) (0, 1): the nodes of networkx's grids
    (r'^\s*(\([^()"]*\))([\s,;|])\s*(\([^()"]*\))', r'"\1"\2"\3"'),
    # (a, b) and [a, b],
    (r"^\s*[(\[]([^()\[\]]*,[^()\[\]]*)[)\]],?\s*$", r"\1"),
    # 'New York' 'Ohio'
    (r"""^\s*'([^'"]*)'([\s,;|])\s*'([^'"]*)'""", r'"\1"\2"\3"'),
    # a -- b and a -> b
    (r"^([^\t,;|]+?) +(?:--?|<?--?>|–|→) +([^\t,;|]+?);?\s*$", "\\1\t\\2"),
)


def in_plain_notation(lines: arrow.Array) -> arrow.Array:
    """Undo each notation that most of the first lines are in."""
    for pattern, plain in _REWRITES:
        found = arrow.matching(lines[:_SAMPLE], pattern)
        if 2 * found.sum() > len(found):
            lines = pc.replace_substring_regex(lines, pattern, plain)
    return lines


def without_dictionaries(lines: arrow.Array, weighted: bool) -> arrow.Array:
    """Replace networkx's ``{'weight': 2, ...}`` by the weight, which is 1 where there is none."""
    lines = pc.utf8_rtrim_whitespace(lines)
    lines = pc.replace_substring_regex(lines, r"([\s,;|])" + _WEIGHT_ENTRY, r"\1\2")
    others = r"""([\s,;|])\{(['"].*)?\}$"""
    return pc.replace_substring_regex(lines, others, r"\11" if weighted else "")
