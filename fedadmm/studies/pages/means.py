"""The pages of the tradeoff and rates studies."""

from collections.abc import Iterator

import numpy as np

from fedadmm.report import style
from fedadmm.report.findings import evenly
from fedadmm.report.style import log_scale
from fedadmm.studies.means import RULES, Rates, Tradeoff
from fedadmm.studies.pages.parts import (
    BANDS,
    Look,
    Part,
    Picture,
    Tabulation,
    band,
    finished,
    look,
    panels,
)
from fedadmm.studies.results import Results

_EXACT: Look = {"color": style.INK, "linestyle": ":", "linewidth": 1.1, "label": "closed form"}


def tradeoff(study: Tradeoff, results: Results) -> Iterator[Part]:
    options = study.options
    yield (
        f"Device k = 0, …, {options.devices - 1} has {options.rows} observations of its mean "
        f"{options.spacing:g}·k, in N(0, 1) noise, and pools its m nearest devices. So m = 1 is "
        f"the local estimator and m = {options.devices} the global one."
    )
    yield _tradeoff_picture(study, results)
    yield _table(study, results)


def _tradeoff_picture(study: Tradeoff, results: Results) -> Picture:
    left, right = axes = panels(2, height=3.3, sharey=True)
    (bias, variance), fixed = study.closed_form(), results.where(method="fixed")
    m, deviations = fixed.curves("neighbors", "deviation_0")
    centre = deviations.mean(axis=0)
    left.plot(m, np.maximum(centre**2, 1e-30), color=style.ORANGE, label="squared bias")
    if len(deviations) > 1:
        squares = (deviations - centre) ** 2 * len(deviations) / (len(deviations) - 1)
        band(left, m, squares, "variance", look(style.GREEN))
    band(left, m, deviations**2, "error", look(style.BLUE))
    left.plot(m, np.column_stack([bias[0] + 1e-30, variance, bias[0] + variance]), **_EXACT)
    band(right, *fixed.curves("neighbors", "error"), "error", look(style.BLUE))
    right.plot(m, bias.mean(axis=0) + variance, **_EXACT)
    for rule, marker, colour in zip(RULES, "D^", (style.RED, style.INDIGO), strict=True):
        at = (results.where(method=rule).mean(name).value for name in ("mean_neighbors", "error"))
        right.plot(*at, marker, color=colour, markersize=6, label=f"--neighbors {rule}")
    for ax, title in zip(axes, ("Device 0", "The mean over all devices"), strict=True):
        ax.set(title=title, yscale="log", ylim=(variance[-1] / 2, 3 * (bias.max() + variance[0])))
        log_scale(ax, "x")
        log_scale(ax, "y")
    figure = finished(axes, "devices pooled, m", "mean squared error", 6)
    return Picture("tradeoff", figure, f"Pooling trades variance for bias. {BANDS}")


def _table(study: Tradeoff, results: Results) -> Tabulation:
    bias, variance = study.closed_form()
    exact = {"error_0": bias[0] + variance, "error": bias.mean(axis=0) + variance}
    best_0, best = (int(curve.argmin()) + 1 for curve in exact.values())
    named = {"local": 1, "best for device 0": best_0, "best on average": best, "global": len(bias)}
    rows = []
    for name, m in named.items():
        rows.append([name, str(m)])
        for measure, curve in exact.items():
            rows[-1] += [
                results.where(neighbors=m).mean(measure).text(".5f"),
                f"{curve[m - 1]:.5f}",
            ]
    for rule in RULES:
        own = results.where(method=rule)
        first, mean = (own.mean(measure).text(".5f") for measure in exact)
        rows.append([rule, f"{own.mean('mean_neighbors').value:.1f}", first, "", mean, ""])
    head = ["", "m", "device 0", "closed form", "all devices", "closed form"]
    return Tabulation("Mean squared error (± one standard error)", head, rows)


_LOOKS = {
    "FedKNN, best m": look(style.BLUE, marker="o"),
    "FedKNN, auto": look(style.SKY, "--"),
    "noisy ranking": look(style.ORANGE, marker="s"),
    "estimated ranking": look(style.RED, marker="^"),
    "Local": look(style.MUTED, "--"),
    "FedAvg": look(style.FAINT, "-."),
}


def rates(study: Rates, results: Results) -> Iterator[Part]:
    options = study.options
    yield (
        f"K devices stand along [0, 1], each with n = {options.rows} observations of its mean in "
        "N(0, 1) noise. The means lie on a rough curve: devices j places apart differ by about "
        "(j/K)^β. FedKNN ranks by place. The noisy ranking mistakes each place by a standard "
        f"deviation of {options.ranking_noise:g}, and the estimated one ranks by the local fits. "
        "Both get the best m up to 4√K, chosen with hindsight."
    )
    yield _rates_picture(study, results)
    rows = [
        [method] + [_exponent(results.where(method=method), beta) for beta in options.smoothness]
        for method in _LOOKS
    ]
    rows.append(["2β/(2β+1)", *(f"{_rate(beta):.2f}" for beta in options.smoothness)])
    head = ["", *(f"β = {beta:g}" for beta in options.smoothness)]
    yield Tabulation("The fitted exponent a in error ∝ (nK)^−a (± one standard error)", head, rows)


def _rates_picture(study: Rates, results: Results) -> Picture:
    options = study.options
    axes = panels(len(options.smoothness), sharey=True)
    for ax, beta in zip(axes, options.smoothness, strict=True):
        for method, how in _LOOKS.items():
            sizes, errors = results.where(smoothness=beta, method=method).curves("devices", "error")
            band(ax, options.rows * sizes, errors, method, how)
        law = (sizes / sizes[-1]) ** -_rate(beta) * ax.lines[0].get_xydata()[-1][1]  # type: ignore[index]
        ax.plot(options.rows * sizes, 0.8 * law, ":", color=style.INK, label="slope −2β/(2β+1)")
        ax.set_title(f"β = {beta:g}")
    for ax in axes:
        log_scale(ax, "x")
        log_scale(ax, "y")
        ax.set_xticks(options.rows * sizes[evenly(len(sizes), 4)])
    figure = finished(axes, "rows in all, nK", "mean squared error")
    return Picture("rates", figure, f"The error, averaged over devices. {BANDS}")


def _rate(beta: float) -> float:
    return 2 * beta / (2 * beta + 1)


def _exponent(results: Results, beta: float) -> str:
    slope = results.where(smoothness=beta).slope("devices", "error")
    return slope._replace(value=round(-slope.value, 2) + 0.0).text(".2f")
