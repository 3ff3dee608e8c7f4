"""From the text of --formula to its terms.

A formula may be someone else's, so formulaic only parses it. A call is matched against a fixed
list of functions, and nothing is evaluated.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fedadmm.data.schema import MOST_DEGREE, POINTWISE, Factor, Term, centred
from fedadmm.data.stack import Column, Labels, Stack
from fedadmm.errors import InputError, Notes
from fedadmm.options.reading import ReadingOptions
from fedadmm.read.limits import MOST_COLUMNS
from fedadmm.read.names import loose_column, shown

_CALL = re.compile(r"(\w+)\( *(.+?) *(?:, *(?:(?:df|degree) *= *)?([0-9]{1,9}))? *\)")
_NAME = re.compile(r"`([^`]+)`|((?!\d)[\w.]+)")
_UNSUPPORTED = " (is at least partially disabled|requires additional context).*"
_ALLOWED = (
    f"A column x may stand in {', '.join(POINTWISE)}, center, scale or factor; or in poly(x, k) "
    f"or spline(x, k), with k from 1 to {MOST_DEGREE}. For anything else, add a column to the data."
)


class Formula(NamedTuple):
    target: tuple[str, ...]
    terms: tuple[Term, ...]
    categorical: tuple[str, ...]


def with_formula(options: ReadingOptions) -> ReadingOptions:
    """The options with the columns that their formula names."""
    if not options.formula:
        return options
    formula = parse(options.formula)
    if options.features or options.ignore:
        raise InputError("--formula names all the predictors. Drop --features and --ignore.")
    target = formula.target or options.target
    if options.target and [*map(loose_column, target)] != [*map(loose_column, options.target)]:
        raise InputError(f"--formula has the target {target[0]!r}. Drop --target.")
    columns = tuple(dict.fromkeys(factor.column for term in formula.terms for factor in term))
    categorical = formula.categorical + options.categorical
    return replace(options, target=target, features=columns, categorical=categorical)


@lru_cache
def parse(text: str) -> Formula:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags={"twosided"})
    try:
        if _most_terms(parser.get_ast(text)) > MOST_COLUMNS:
            raise InputError(f"--formula has over {MOST_COLUMNS:,} terms. Use fewer interactions.")
        sides: Any = parser.get_terms(text)
    except InputError:
        raise
    except (FormulaicError, SyntaxError, ValueError, RecursionError, StopIteration) as error:
        why = re.split(r"\. |\.?\n", re.sub(_UNSUPPORTED, " is not supported", str(error)))[0]
        raise InputError(
            f"--formula {shown(text)} cannot be read: {why}. Join columns with + : * and /, put "
            "an odd name in `backticks`, and leave the devices to --device."
        ) from None
    left, right = getattr(sides, "lhs", ()), sides.rhs if hasattr(sides, "lhs") else sides.root
    if "1" not in right:
        raise InputError("--formula cannot remove the intercept. Use --intercept none.")
    target = [one for term in left for one in term.factors]
    if len(target) > 1 or not all(map(_is_name, target)):
        raise InputError(
            "Left of ~, --formula takes one column's name. Add a transformed target to the data; "
            "for survival, write time ~ ..., with --event and any --entry."
        )
    read = [list(map(_factor, term.factors)) for term in right if term != "1"]
    terms = {frozenset(t): t for t in (tuple(dict(pairs)) for pairs in read)}
    categorical = tuple(factor.column for pairs in read for factor, so in pairs if so)
    ordered = tuple(sorted(terms.values(), key=len))
    return Formula(tuple(one.expr for one in target), ordered, categorical)


def _most_terms(node: Any) -> int:
    """A bound, taken before the products are multiplied out. It stops just above the limit."""
    sizes = [_most_terms(one) for one in getattr(node, "args", ())]
    if len(sizes) < 2:
        return max([1, *sizes])
    (a, b), symbol = sizes, node.operator.symbol
    most = a * b if symbol == ":" else a + b + a * b * (symbol == "*")
    if symbol in ("**", "^"):
        if not (power := str(node.args[1])).isdecimal():
            raise ValueError("a power must be a whole number")
        most = max(a, 2) ** min(int(power), MOST_COLUMNS.bit_length())
    return min(most, MOST_COLUMNS + 1)


def _is_name(parsed: Any) -> bool:
    return bool(parsed.eval_method.value == "lookup")


def _factor(parsed: Any) -> tuple[Factor, bool]:
    """And whether it asks for its column's levels."""
    if _is_name(parsed):
        return Factor(parsed.expr), False
    text, degree, functions = parsed.expr, None, list[Any]()
    while (call := _CALL.fullmatch(text)) and not (functions and call[3]):
        functions, text, degree = [*functions, call[1]], call[2], degree or call[3]
    if name := _NAME.fullmatch(text):
        factor = Factor(name[1] or name[2])
        if functions and functions[-1] in POINTWISE:
            factor = replace(factor, pointwise=functions.pop())
        match functions, degree and int(degree):
            case [], None:
                return factor, False
            case ["C" | "factor"], None if not factor.pointwise:
                return factor, True
            case ["center" | "scale" as basis], None:
                return replace(factor, basis=basis), False
            case ["poly" | "spline" as basis], int(k) if 1 <= k <= MOST_DEGREE:
                return replace(factor, basis=basis, degree=k), False
    raise InputError(f"--formula has {shown(parsed.expr)}, which is not allowed. {_ALLOWED}")


def terms_for(
    stack: Stack, text: str, columns: Mapping[str, Column], notes: Notes
) -> tuple[Term, ...]:
    """The terms, spelled as the `columns` are, with the moments of the rows. Collective."""
    spelled = {loose_column(name): name for name in columns}
    terms = [
        tuple(replace(one, column=spelled[loose_column(one.column)]) for one in term)
        for term in parse(text).terms
    ]
    with stack.world.together():
        check_values(terms, stack, columns)
    numbers = {n: c[stack.keep] for n, c in columns.items() if not isinstance(c, Labels)}
    found = centred(stack.world, terms, numbers)
    for one in dict.fromkeys(one for term in found for one in term if one.basis == "spline"):
        knots = [f"{knot:.4g}" for knot in one.knots()]
        middle = knots.pop(one.degree // 2)
        notes.say(f"{one.label()} has its heights at {', '.join(knots)}, against that at {middle}.")
    return found


def check_values(formula: Sequence[Term], stack: Stack, columns: Mapping[str, Column]) -> None:
    for one in (one for term in formula for one in term if one.pointwise or one.basis):
        if isinstance(values := columns[one.column], Labels):
            raise InputError(f"{one.label()} needs numbers, but {one.column!r} holds labels.")
        outside = np.isfinite(values) & ~np.isfinite(one.transformed(values))
        problem = f"{one.label()} is not defined there. Correct it, or change the formula."
        stack.refuse(outside, one.column, problem)
