"""The page of the rates study."""

from collections.abc import Iterator

from fedadmm.report import style
from fedadmm.report.findings import evenly
from fedadmm.report.style import log_scale
from fedadmm.studies.means import Rates
from fedadmm.studies.pages.parts import BANDS, Listing, Part, Picture, band, finished, look, panels
from fedadmm.studies.results import Results

TITLE = "The rate of FedKNN"

_LOOKS = {
    "FedKNN, best m": look(style.BLUE, marker="o"),
    "FedKNN, auto": look(style.SKY, "--"),
    "noisy ranking": look(style.ORANGE, marker="s"),
    "estimated ranking": look(style.RED, marker="^"),
    "Local": look(style.MUTED, "--"),
    "FedAvg": look(style.FAINT, "-."),
}


def parts(study: Rates, results: Results) -> Iterator[Part]:
    options = study.options
    yield (
        f"K devices stand along [0, 1], each with n = {options.rows} observations of its mean in "
        "N(0, 1) noise. The means lie on a rough curve: devices j places apart differ by about "
        "(j/K)^β. FedKNN ranks by place. The noisy ranking mistakes each place by a standard "
        f"deviation of {options.ranking_noise:g}, and the estimated one ranks by the local fits. "
        "Both get the best m up to 4√K, chosen with hindsight."
    )
    yield _picture(study, results)
    rows = [
        [method] + [_exponent(results.where(method=method), beta) for beta in options.smoothness]
        for method in _LOOKS
    ]
    rows.append(["2β/(2β+1)", *(f"{_rate(beta):.2f}" for beta in options.smoothness)])
    head = ["", *(f"β = {beta:g}" for beta in options.smoothness)]
    yield Listing("The fitted exponent a in error ∝ (nK)^−a (± one standard error)", head, rows)


def _picture(study: Rates, results: Results) -> Picture:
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
