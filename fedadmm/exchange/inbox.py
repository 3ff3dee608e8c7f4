"""The summaries that have come in, checked against each other."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedadmm.data.predictors import report_indicators, with_baselines
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.exchange.design import Setup, common_setup
from fedadmm.exchange.files import Exchange, Source, Summary, read_summary, site_of
from fedadmm.model.graph import in_device_order
from fedadmm.read.names import loose, loose_column, shown, warn_of_lookalikes

_ODD, _GAP = np.log([24, 8])  # from the median site, and from the nearest ordinary one

Sources = str | os.PathLike[str] | Mapping[str, Source] | Iterable[Source]
"""A folder; or summaries, in a list or by the names of their sites."""


class Inbox(NamedTuple):
    summaries: dict[str, Summary]
    """By device, in device order."""
    setup: Setup
    exchange: Exchange
    """The request that they answer."""
    odd: set[str]
    """The sites whose values are on another scale than the rest."""


def read_inbox(sources: Sources, baselines: Sequence[str], notes: Notes) -> Inbox:
    summaries: dict[str, Summary] = {}
    places: dict[str, str] = {}
    for name, source, place in _listed(sources, notes):
        summary = read_summary(source, place)
        if (name := name or summary.site) in summaries:
            raise InputError(f"Both {places[name]} and {place} are {name}'s. Keep the newer.")
        summaries[name], places[name] = summary, place
    if not summaries:
        where = sources if isinstance(sources, str | os.PathLike) else "`summaries`"
        raise InputError(f"{where} holds no summary. Give one for each site, such as NAME.json.")
    summaries = {name: summaries[name] for name in in_device_order(summaries)}
    _refuse_repeats(summaries, places)
    setup = common_setup({places[name]: one.setup for name, one in summaries.items()})
    setup = replace(setup, predictors=with_baselines(setup.predictors, baselines))
    for one in setup.predictors:
        warn_of_lookalikes(one.levels or (), f"Levels of {one.column!r}", notes)
        report_indicators(one, notes)
    odd = _in_other_units(summaries, notes)
    held = ((name, one.withheld, one.rows) for name, one in summaries.items() if one.withheld)
    if counts := [f"{name} {withheld:,} of {withheld + rows:,}" for name, withheld, rows in held]:
        notes.warn(
            f"Sites withheld rows that their summaries would have singled out: {some(counts, 12)}. "
            "Where those had a rare response, the site's level is that of its other rows."
        )
    return Inbox(summaries, setup, _latest(summaries, places, notes), odd)


def _listed(sources: Sources, notes: Notes) -> list[tuple[str | None, Source, str]]:
    """Each summary's device, if that is given from outside; the summary; and what to call it."""
    if isinstance(sources, Mapping):
        return [(str(name), one, f"The summary of {name}") for name, one in sources.items()]
    if isinstance(sources, str | os.PathLike):
        sources = _files_in(os.fspath(sources), notes)
    return [
        (site_of(one), one, os.fspath(one))
        if isinstance(one, str | os.PathLike)
        else (None, one, f"summaries[{k}]")
        for k, one in enumerate(sources)
    ]


def _files_in(folder: str, notes: Notes) -> list[str]:
    try:
        entries = sorted(name for name in os.listdir(folder) if not name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(
            f"The folder {folder} cannot be read: {error.strerror}. Name the folder that holds "
            "the sites' summaries."
        ) from None
    files = [name for name in entries if name.lower().endswith(".json")]
    if skipped := sorted(set(entries) - set(files)):
        tell = notes.warn if any(".json" in name.lower() for name in skipped) else notes.say
        tell(f"Did not read {counted(len(skipped), 'item')} in {folder}: {some(skipped)}.")
    return [os.path.join(folder, name) for name in files]


def _refuse_repeats(summaries: dict[str, Summary], places: dict[str, str]) -> None:
    """Sites may share a design, or all write summary.json, so neither alone makes a repeat."""
    seen: dict[object, str] = {}
    for name, one in summaries.items():
        rows = one.rows, one.means.tobytes(), one.spreads.tobytes(), one.dispersion
        keys: list[object] = [(one.site, rows)]
        if one.setup.predictors and one.dispersion > 1e-6:
            keys.append((rows, one.loss, one.point.tobytes()))
        if one.site != name and getattr(summaries.get(one.site), "site", None) == one.site:
            keys.append(seen.setdefault(one.site, one.site))
        for key in keys:
            if (first := seen.setdefault(key, name)) != name:
                raise InputError(
                    f"{places[name]} repeats {places[first]}: they summarize the same site, which "
                    "would count twice. Keep the newer, under the site's name."
                )


def _in_other_units(summaries: dict[str, Summary], notes: Notes) -> set[str]:
    """Other units move a column's size and its spread alike. A skewed column leaves no gap."""
    columns: dict[str, dict[tuple[str, str], tuple[float, float]]] = {}
    for name, one in summaries.items():
        spans = [(p.column, span.start) for p, span in one.setup.spans() if not p.levels]
        found = [(column, one.means[j], one.spreads[j]) for column, j in spans]
        if one.setup.built.quadratic and one.setup.intercept:
            found.append((one.setup.target[0], one.point[0], np.sqrt(one.dispersion)))
        for column, mean, spread in (scale for scale in found if scale[2]):
            scales = columns.setdefault(loose_column(column), {})
            scales[name, column] = np.hypot(mean, spread), spread
    odd = []
    for scales in columns.values():
        logs = np.log(list(scales.values()))
        gaps = logs - np.sort(logs, axis=0)[len(logs) // 2]
        far = np.maximum(gaps.min(axis=1), -gaps.max(axis=1)) > _ODD
        apart = np.abs(logs[:, :1] - logs[~far, 0]).min(axis=1, initial=np.inf) > _GAP
        odd += [place for place, so in zip(scales, far & apart, strict=True) if so]
    if odd:
        places = some(f"{name} ({shown(column)})" for name, column in odd)
        notes.warn(
            f"Values on a wholly other scale than at other sites: {places}. That can distort "
            "every site's fit. Check the units, and look for a number that stands for a missing "
            "value."
        )
    names = {name for name, _ in odd}
    return names if 2 * len(names) < len(summaries) else set()


def _latest(summaries: dict[str, Summary], places: dict[str, str], notes: Notes) -> Exchange:
    """Only a site that joins late may answer no request when others answer one."""
    answered = Counter(one.answers for one in summaries.values() if one.answers)
    if not answered:
        return Exchange("", 1, (), np.inf, (), None)
    latest = max(answered, key=lambda one: (one.number, answered[one]))
    heard = set(map(loose, latest.heard))
    expected = [name for name, one in summaries.items() if one.answers or loose(name) in heard]
    stale = [places[name] for name in expected if summaries[name].answers != latest]
    if stale:
        fresh = next(places[name] for name, one in summaries.items() if one.answers == latest)
        raise InputError(
            f"Stale: {some(stale, 12)}. {fresh} answers a later or another request, that for "
            f"exchange {latest.number}. Ask for an answer to that; or remove the stale file, to "
            "go on without its site."
        )
    for name, one in summaries.items():
        if one.answers and loose(one.site) != loose(name):
            raise InputError(
                f"{places[name]} answers for the site {shown(one.site)}. Rename it, or ask the "
                f"site to summarize again with --out {name}.json."
            )
    present = set(map(loose, summaries))
    if silent := [name for name in latest.heard if loose(name) not in present]:
        notes.warn(f"No answer from {some(silent, 12)}, whose rows play no part in this fit.")
    if late := [name for name in summaries if loose(name) not in heard]:
        notes.say(f"Joined in this exchange: {some(late, 12)}.")
    return latest
