"""report.html, drawn from the run folder alone.

A verdict comes first, then sections, each left out where the run has nothing for it.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.colors import to_hex

from fedadmm.errors import InputError, counted, some
from fedadmm.report import comparison, figures, forest, maps, markup, network, wording
from fedadmm.report.colours import by_cluster, device_colours, key_lines
from fedadmm.report.figures import Plot, has_validation, picture
from fedadmm.report.findings import Findings
from fedadmm.report.markup import Html, shown, tag
from fedadmm.report.style import short, styled
from fedadmm.store.run_folder import RECORD, REPORT
from fedadmm.store.write import atomic


def write_report(folder: str | os.PathLike[str]) -> list[str]:
    """Write `folder`/report.html, and return a warning for each section that could not be drawn.

    Such a section says so in its place, and the rest of the page stands.
    """
    found, name = Findings.of(folder), Path(folder).resolve().name
    head, sections = verdict, SECTIONS
    if found.record.get("kind") == "comparison":
        head, sections = comparison.verdict, comparison.SECTIONS
    try:
        body, failures = [head(found, name)], []
    except (KeyError, TypeError) as error:
        raise InputError(f"{Path(folder, RECORD)} is incomplete ({error}). Fit again.") from None
    with styled():
        for title, parts_of in (sections | {"This run": setting_parts}).items():
            parts: list[markup.Html] = []
            try:
                parts.extend(parts_of(found))
            except Exception as error:
                failures.append(f"The report's section {title!r} could not be drawn: {error}")
                parts.append(markup.tag("p", failures[-1], kind="failure"))
            if parts:
                body.append(markup.section(title, *parts))
    with atomic(Path(folder, REPORT)) as file:
        file.write(markup.document(f"{name} · fedadmm", *body))
    return failures


def verdict(found: Findings, name: str) -> Html:
    title, sentences = wording.finding(found)
    converged = found.record["status"] == "converged"
    tone = "good" if converged else "bad" if found.stopped_short else "plain"
    texts, numbers = [*sentences, " ".join(_sentences(found))], _figures(found)
    return markup.header(
        f"fedadmm · {name}", title, texts, found.notes, markup.tiles(numbers), tone=tone
    )


def _sentences(found: Findings) -> list[str]:
    record, settings = found.record, found.settings
    predictors = counted(len(record["scaling"]["spread"]), "predictor")
    predictors = "no predictors" if predictors.startswith("0") else predictors
    said = [f"The {record['model']} model with {predictors} was fitted by {_method(found)}."]
    if 1 < len(found.sizes) < len(found.names):
        alone = int((found.sizes == 1).sum())
        said.append(
            f"The largest cluster has {found.sizes.max():,} devices, and "
            f"{f'{alone:,}' if alone else 'none'} {'stand' if alone > 1 else 'stands'} alone."
        )
    if found.has("edges", "p_value") and (dropped := int((~found.kept).sum())):
        said.append(f"Edge selection dropped {dropped:,} of {counted(len(found.kept), 'edge')}.")
    if found.has("devices", "present"):
        present = found["devices"].numbers("present")
        said.append(
            f"On average a device took part in {present.mean():.0%} of the rounds, and was "
            f"{settings['absence']} in the others."
        )
    if found.noisy:
        said.append(
            f"The {settings['solver']} solver leaves noise in the coefficients, so clusters "
            "are approximate."
        )
    elif found.stopped_short:
        said.append("The solver stopped short of its tolerance: treat all that follows as rough.")
    if record["status"] == "stopped":
        said.append(f"A callback ended the run after {counted(record['rounds'], 'round')}.")
    return said


def _method(found: Findings) -> str:
    settings, method = found.settings, found.record["method"]
    text = f"the {method} method"
    if method == "fusion":
        text = wording.fusion_in_words(settings)
    elif method == "knn" and isinstance(settings["neighbors"], int):
        text = f"FedKNN with {counted(settings['neighbors'], 'neighbour')}"
    if found.by_evidence:
        text += ", chosen by marginal likelihood"
    elif has_validation(found):
        text += ", chosen by cross-validation"
    strengths = {name: settings.get(name) for name in ("ridge", "l1", "pull")}
    extra = [f"{name} {shown(x)}" for name, x in strengths.items() if x and isinstance(x, float)]
    if settings.get("mixed_pull"):  # only a stored run can have one
        extra.append("a pull toward the mixed model")
    return text + (f" ({', '.join(extra)})" if extra else "")


def _figures(found: Findings) -> dict[str, str]:
    record = found.record
    names = ["devices", "edges", "rows"] + ["clusters"] * (record["clusters"] < record["devices"])
    names += ["rounds"] * bool(record["rounds"])
    figures = {name[:-1] if record[name] == 1 else name: shown(record[name]) for name in names}
    figures["to fit"] = f"{record['seconds']:,.{2 if record['seconds'] < 10 else 0}f} s"
    if record["ranks"] > 1:
        figures[f"between {record['ranks']} ranks"] = f"{record['bytes_sent'] / 1e6:,.2f} MB"
    return figures


_MOST_CLUSTERS, _MOST_COLUMNS, _MOST_EDGES, _MOST_CANDIDATES = 40, 60, 200, 20


_MOST_FORESTS = 3
_STRUCTURES = {
    "alike": "all alike",
    "clusters": "in {} clusters",
    "independent": "different, regardless of the graph",
    "smooth": "different, and like their neighbours",
}


def effect_parts(found: Findings) -> Iterator[Html]:
    if not found.has("terms"):
        return
    head, rows = wording.term_table(found, _MOST_COLUMNS)
    yield markup.table(head, rows, numbers_from=1)
    one, many = wording.noun(found, 1), wording.noun(found)
    text = f"The mean is that of the average {one}, and the spread is the standard deviation "
    yield tag("p", f"{text}between {many}. terms.csv has every digit.", kind="aside")
    if (slopes := len(forest.estimated_slopes(found))) > 1:
        text = f"The effects for the average {one}, each per unit of its predictor."
        yield picture(forest.forest, found, 0.8 + 0.2 * slopes, text)
    count = len(found.names)
    height = 1.1 + 0.16 * count if count <= forest.MOST_NAMED else 3.2
    for j in wording.terms_that_differ(found)[: _MOST_FORESTS if height < 4 else 1]:
        term = found.columns[j]
        text = f"Each {one}'s {wording.label_of(found, j)}, after borrowing from the others."
        yield picture(partial(forest.forest, term=term), found, height, text)


def map_parts(found: Findings) -> Iterator[Html]:
    if not maps.has_map(found):
        return
    for j in wording.terms_that_differ(found)[:_MOST_FORESTS]:
        plots: list[Plot] = [partial(maps.coefficient_map, term=found.columns[j])]
        text = f"The {wording.label_of(found, j)}"
        if np.isfinite(found.by_device("std_error")[:, j]).any():
            plots.append(partial(maps.uncertainty_map, term=found.columns[j]))
            text += ", and how uncertain it is"
        yield picture(plots, found, 1.0 + 3.6 * maps.height_over_width(found), f"{text}.")


def graph_parts(found: Findings) -> Iterator[Html]:
    if found.has("outlines") and not by_cluster(found):
        return  # it would be the first of the maps
    what = "The areas" if found.has("outlines") else "The graph"
    what += ", with each device where it is" * (found.has("places") and not found.has("outlines"))
    text = f"{what}, coloured by cluster. Devices joined by fused edges have the same model."
    if not by_cluster(found):
        j = wording.term_of_interest(found)
        text = f"{what}, coloured by the {wording.label_of(found, j)}."
    if not found.has("outlines") and len(found.ends) > network.MOST_EDGES:
        many = len(found.names) > network.MOST_DEVICES
        text += f" Only a sample of the edges{' and of the devices' * many} is drawn."
    height = 3.6 if len(found.names) <= 8 else 5.6
    height = min(height, 0.6 + 8 * maps.height_over_width(found)) if maps.has_map(found) else height
    yield picture(network.network, found, height, text)


def coefficient_parts(found: Findings) -> Iterator[Html]:
    count = min(len(found.columns), figures.MOST_COLUMNS)
    cut = f" These are the {count} that differ most." * (count < len(found.columns))
    if len(found.slopes) and not found.has("terms"):
        text = "Each dot is one cluster's coefficient, and the bar is the mean over all devices."
        lines = max(count, 4, key_lines(found))
        yield picture(figures.effects, found, 0.8 + 0.17 * lines, text + cut)
    if len(found.sizes) > 1 and len(found.columns) > 1:
        text = "Where the devices differ."
        if any(spread != 1 for spread in found.record["scaling"]["spread"]):
            text += " Slopes are per standard deviation"
            text += ", and the intercept is at the predictors' means" * found.has_intercept + "."
        yield picture(figures.coefficients, found, 1.5 + 0.16 * max(count, 6), text + cut)


def cluster_parts(found: Findings) -> Iterator[Html]:
    if found.has("intervals") and found.sizes.max() == 1:
        return  # none were sought, and the effects are shown by device
    colours, rows = device_colours(found), found["devices"].numbers("rows")
    columns, listed, values = found.most_varied(_MOST_COLUMNS), [], []
    for label in found.largest_first[:_MOST_CLUSTERS].tolist():
        members = np.flatnonzero(found.clusters == label)
        dot = tag("i", style=f"background:{to_hex(colours[members[0]].tolist())}")
        chip = tag("span", dot, label, kind="chip")
        names = some((short(found.names[u], 40) for u in members), 12)
        listed.append([chip, len(members), float(rows[members].sum()), names])
        values.append([chip, *found.coefficients[members][:, columns].mean(axis=0).tolist()])
    head = ["Cluster", "Devices", "Rows", "Members"]
    open_rows = min(int((found.sizes > 1).sum()), 12)
    if open_rows:
        yield markup.table(head, listed[:open_rows])
    else:
        yield tag("p", "No two devices have exactly the same model.")
    if rest := listed[open_rows:]:
        title = f"{len(rest)} more" if open_rows else "The devices"
        yield markup.folded(title, markup.table(head, rest))
    names_of = [short(found.columns[j], 40) for j in columns]
    yield markup.folded(
        "Their coefficients, in the data's own units", markup.table(["Cluster", *names_of], values)
    )
    if found.has("refit"):
        yield markup.folded("Refitted without penalties, with intervals", _refit_table(found))
    if len(found.sizes) > _MOST_CLUSTERS or len(found.columns) > _MOST_COLUMNS:
        yield tag("p", "devices.csv and coefficients.csv hold the rest.", kind="aside")


def _refit_table(found: Findings) -> Html:
    """The first device of each of the largest clusters."""
    refit, p = found["refit"], len(found.columns)
    head = {"estimate": "Estimate", "std_error": "Standard error", "lower": "From", "upper": "To"}
    cells = np.stack([refit.numbers(name).reshape(-1, p) for name in head], axis=2)
    first = np.unique(found.clusters, return_index=True)[1][found.largest_first]
    rows = [
        [int(found.clusters[u]), short(found.names[u]), short(found.columns[j], 40), *cells[u, j]]
        for u in first[:12]
        for j in found.most_varied(_MOST_COLUMNS)
    ]
    return markup.table(["Cluster", "Device", "Term", *head.values()], rows)


def edge_parts(found: Findings) -> Iterator[Html]:
    if not found.has("edges", "p_value"):
        return
    untested = int(np.isnan(found["edges"].numbers("p_value")).sum())
    if untested < len(found.kept):
        text = "The tests of equal coefficients. A p-value below 10⁻²⁰ is drawn there."
        text += f" {counted(untested, 'edge')} could not be tested." * bool(untested)
        yield picture(figures.edge_tests, found, 2.6, text)
    if dropped := int((~found.kept).sum()):
        title = counted(dropped, "dropped edge")
        title += f": the clearest {_MOST_EDGES}" * (dropped > _MOST_EDGES)
        yield markup.folded(title, figures.dropped_edges(found, _MOST_EDGES))


def tuning_parts(found: Findings) -> Iterator[Html]:
    if found.by_evidence:
        yield tag("p", "How well each way for the devices to differ explains the data.")
        yield _structures(found)
    plots: dict[Plot, str] = {}
    if figures.validation_matters(found) and not found.by_evidence:
        band = ", with one standard error" * found.has("validation")
        plots[figures.validation] = f"The loss on held-out rows{band}."
    elif found.has("validation") and len(found["validation"].numbers("loss")) > 2:
        yield tag("p", "With the other settings as they are, λ makes no difference to the loss.")
    if figures.clusters_matter(found):
        plots[figures.clusters] = "How the devices draw together as λ grows."
    if plots:
        text = " ".join([*plots.values(), "The dotted line marks this fit."])
        yield picture(list(plots), found, 2.7, text)
    if figures.path_matters(found):
        text = "The path of each device, in the coefficient that differs most among them."
        yield picture(figures.path, found, 3.0, text)
    if found.has("search") and not found.by_evidence:
        search = found["search"]
        cells = [list(map(_value, search.text(name))) for name in search.columns]
        order = np.argsort(search.numbers("loss"), kind="stable")
        rows = [[column[k] for column in cells] for k in order[:_MOST_CANDIDATES]]
        title = f"The best {len(rows)} of {counted(len(order), 'setting')} tried"
        yield markup.folded(title, markup.table(search.columns, rows))


def _structures(found: Findings) -> Html:
    search = found["search"]
    names, evidence = search.text("structure"), search.numbers("log_evidence")
    chance, clusters = search.numbers("probability"), search.numbers("clusters")
    rows = [
        [
            _STRUCTURES.get(names[k], names[k]).format(markup.shown(float(clusters[k]))),
            f"{evidence[k] - np.nanmax(evidence):z,.1f}",
            f"{chance[k]:.0%}",
        ]
        for k in np.argsort(-evidence, kind="stable")[:_MOST_CANDIDATES]
    ]
    head = ["The devices are", "Log evidence, less the best", "Probability"]
    return markup.table(head, rows, numbers_from=1)


def _value(cell: str) -> float | str:
    try:
        return float(cell)
    except ValueError:
        return cell


def convergence_parts(found: Findings) -> Iterator[Html]:
    if not figures.has_course(found):
        return
    text = "The objective, round by round."
    if found.has("trace", "primal_residual"):
        text = (
            "The two conditions of optimality, at the device that meets them worst. The primal "
            "residual is its disagreement with its edges, and the dual the imbalance between its "
            "gradient and their pull."
        )
    yield picture(figures.convergence, found, 3.0, text)
    costs = [name for name in ("round", "edge_bytes") if found.has("trace", name)]
    costs = [name for name in costs if found["trace"].numbers(name).any()]
    for measure, label in figures.MEASURED.items():
        if found.has("trace", measure):
            curves: list[Plot] = [partial(figures.trace, measure=measure, by=by) for by in costs]
            counting = " Bytes count as if each device had a rank of its own." * (len(costs) > 1)
            yield picture(curves, found, 2.8, f"The {label}.{counting}")


def absence_parts(found: Findings) -> Iterator[Html]:
    if found.has("attendance"):
        height = 1.6 + 0.09 * min(len(found.names), 40)
        text = "Who was absent when, with the least reliable devices at the top."
        yield picture(figures.attendance, found, height, text)


def setting_parts(found: Findings) -> Iterator[Html]:
    files = ", ".join(f"{name}.csv" for name in found.tables)
    yield tag("p", f"This page was drawn from run.json, {files}.", kind="aside")
    yield markup.listing("Settings in force", found.settings)
    yield markup.listing("Versions", found.record.get("versions", {}))


SECTIONS: dict[str, Callable[[Findings], Iterator[Html]]] = {
    "Effects": effect_parts,
    "The graph": graph_parts,
    "Maps": map_parts,
    "Clusters": cluster_parts,
    "Coefficients": coefficient_parts,
    "Edge selection": edge_parts,
    "Tuning": tuning_parts,
    "Convergence": convergence_parts,
    "Absence": absence_parts,
}
