"""Which column does what."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from fedadmm.data.formula import with_formula
from fedadmm.data.schema import Predictor, Schema
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.base import Model
from fedadmm.network.world import World
from fedadmm.options.declare import flag
from fedadmm.options.reading import ROLES, ReadingOptions
from fedadmm.read.names import loose_column, shown, suggestion
from fedadmm.read.tables.table import Table


def check_roles(
    model: Model, given: Collection[str], spelled: Callable[[str], str], fitting: bool = True
) -> None:
    """Refuse the `given` roles that the model has no use for, and ask for those that it needs."""
    for role in given:
        if (needs := ROLES[role].needs) and not getattr(model, needs[0]):
            raise InputError(
                f"{spelled(role)} belongs to {needs[1]}, not to {model.name}. Change the model, or "
                "leave it out."
            )
    if model.multiclass and "offset" in given:
        raise InputError(
            f"{spelled('offset')} would add the same to every class, which changes no probability "
            "of a multinomial model. Make it a predictor, or leave it out."
        )
    if fitting and model.censored and "event" not in given:
        raise InputError(
            f"The cox model needs {spelled('event')}: 1 for a time that ended in the event, and 0 "
            "for one that is censored."
        )


def check_positive(model: Model, given: Collection[str], positive: str | None) -> None:
    if positive is not None and not (model.censored or (model.binary and "trials" not in given)):
        raise InputError(f"--positive has no meaning for --model {model.name}. Leave it out.")


def checked_options(options: ReadingOptions, model: Model) -> ReadingOptions:
    """With the columns that a formula names. Refuses what is wrong whatever the files hold."""
    if options.data is None:
        raise InputError("Give the data with --data FILE or --data DIR.")
    check_roles(model, _given(options), flag)
    check_positive(model, _given(options), options.positive)
    for name in ("formula", "features", "offset", "categorical") if model.vector_target else ():
        if getattr(options, name):
            raise InputError(f"{flag(name)} has no meaning for --model {model.name}. Leave it out.")
    return with_formula(options)


def _given(options: ReadingOptions) -> dict[str, str]:
    return {role: name for role in ROLES if (name := getattr(options, role))}


def device_column(table: Table, named: str | None) -> str:
    """The column that names the devices in a table of several."""
    if named is None and "device" not in table:
        raise InputError(
            f"Say which column of {table.path} names each row's device, with --device COL. Its "
            f"columns are {some(map(shown, table.columns), 12)}."
        )
    return table.spelling(named or "device", "--device")


def assign_roles(
    world: World,
    tables: dict[int, Table],
    device: str | None,
    options: ReadingOptions,
    model: Model,
    notes: Notes,
) -> Schema:
    """The columns as the first of all ranks' `tables` (keyed by order) has and spells them."""
    own_names = {name for table in tables.values() for name in table.columns if "," in name}
    if with_commas := set().union(*world.allgather(own_names)):
        lists = "target", "features", "ignore", "categorical"
        joined: Any = {name: _rejoined(getattr(options, name), with_commas) for name in lists}
        options = replace(options, **joined)
    if not model.vector_target and len(options.target) > 1:
        raise InputError(f"--model {model.name} takes one --target; only mean takes several.")
    first = int(-world.max(-min(tables, default=2**52)))
    said = Notes()
    with world.together():
        own = _roles(tables[first], device, options, model, said) if first in tables else None
    offers = world.allgather((own, said, tables[first].path) if own else None)
    schema, said, path = next(offer for offer in offers if offer)
    with world.together():
        for table in tables.values():
            _check_same_columns(table, schema, path, options, model)
    seen = world.sum([any(name in t for t in tables.values()) for name in options.ignore])
    for name, count in zip(options.ignore, seen, strict=True):
        if not count:
            hint = suggestion(name, schema.columns)
            raise InputError(f"{path} has no column {name!r} (--ignore).{hint}")
    for fact in said.facts:
        notes.say(fact)
    return schema


def _rejoined(parts: tuple[str, ...], columns: Collection[str]) -> tuple[str, ...]:
    """Undo the splitting of a flag's value at the commas in the names of `columns`."""
    known, most = set(map(loose_column, columns)), max(name.count(",") for name in columns)
    for end in range(len(parts), 1, -1):
        for start in range(max(end - 1 - most, 0), end - 1):
            if loose_column(name := ",".join(parts[start:end])) in known:
                return (*_rejoined(parts[:start], columns), name, *parts[end:])
    return parts


def _roles(
    table: Table, device: str | None, options: ReadingOptions, model: Model, notes: Notes
) -> Schema:
    def spelled(name: str) -> Any:
        given = getattr(options, name)
        names = (given,) if isinstance(given, str) else given or ()
        by = flag("formula" if options.formula and name == "features" else name)
        found = tuple(dict.fromkeys(table.spelling(n, by) for n in names))
        return found if isinstance(given, tuple) else next(iter(found), None)

    if not options.target:
        raise InputError(
            f"Say which column of {table.path} is the response, with --target COL. Its columns "
            f"are {some(map(shown, table.columns), 12)}."
        )
    target, features = spelled("target"), spelled("features")
    others = {role: spelled(role) for role in _given(options)}
    for name in target:
        if name in (device, *features, *(others[role] for role in others if role != "fold_by")):
            raise InputError(f"Column {name!r} is the --target, and cannot have a second role.")
    if spelled("event") in features:
        raise InputError(f"Column {spelled('event')!r} is the --event, and cannot be a predictor.")
    if model.vector_target:
        predictors = target
    elif features or options.formula:
        ignored = {j for name in options.ignore for j in table.positions(name)}
        predictors = tuple(name for name in features if table.position(name) not in ignored)
    else:
        predictors = _remaining(table, device, options)
        report_unnamed(table.columns, table.path, notes)
    categorical = spelled("categorical")
    if strays := [name for name in categorical if name not in predictors]:
        raise InputError(f"--categorical names {strays[0]!r}, which is not a predictor.")
    terms = tuple(Predictor(name, () if name in categorical else None) for name in predictors)
    return Schema(model.name, terms, device, target, others, missing=options.missing)


def report_unnamed(columns: list[str], place: str, notes: Notes) -> None:
    if unnamed := sum(map(is_unnamed, columns)):
        which = "column without a name" if unnamed == 1 else "columns without names"
        notes.say(f"Left out the {which} in {place}, as row numbers or notes.")


def is_unnamed(name: str) -> bool:
    """Empty, or what pandas and readr call a column whose name was."""
    return not name or name.startswith("Unnamed: ") or name == "...1"


def _remaining(table: Table, device: str | None, options: ReadingOptions) -> tuple[str, ...]:
    """The columns that have no other role."""
    others = [device, *options.target, *_given(options).values()]
    taken = {j for name in (*others, *options.ignore) if name for j in table.positions(name)}
    names = [n for j, n in enumerate(table.columns) if j not in taken and not is_unnamed(n)]
    return tuple(table.spelling(name) for name in names)


def _check_same_columns(
    table: Table, schema: Schema, first: str, options: ReadingOptions, model: Model
) -> None:
    needed = [*schema.target, *schema.columns, *schema.roles.values()]
    remedy = "Give every file the same columns, or leave this one out with --ignore."
    for name in needed:
        if name not in table:
            hint = suggestion(name, [other for other in table.columns if other not in needed])
            raise InputError(f"{table.path} has no column {name!r}, as {first} has.{hint} {remedy}")
        table.position(name)
    if not model.vector_target and not (options.features or options.formula):
        known = {loose_column(name) for name in schema.columns}
        for name in _remaining(table, schema.device, options):
            if loose_column(name) not in known:
                raise InputError(f"{table.path} has a column {name!r}; {first} has not. {remedy}")
