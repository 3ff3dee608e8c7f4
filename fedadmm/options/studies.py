"""The options of simulated problems and of the studies, whose defaults are the quick size's."""

from dataclasses import replace
from typing import Any

from fedadmm.errors import InputError
from fedadmm.model.catalog import model_of
from fedadmm.model.losses import LOSSES
from fedadmm.options.declare import (
    PATH,
    SWITCH,
    Kind,
    OptionGroup,
    checked,
    flag,
    number,
    one_of,
    option,
    whole,
)
from fedadmm.options.reading import NAME, ReadingOptions


class Scenario(OptionGroup):
    """The simulated problem."""

    model: str = option(
        "linear",
        one_of(*LOSSES),
        "how responses arise; huber is linear with outliers",
    )
    devices: int = option(20, whole(), "devices in a generated graph")
    rows: int = option(100, whole(), "rows per device")
    predictors: int = option(20, whole(), "predictors p; for mean, the length of z")
    topology: str = option(
        "cliques",
        one_of("cliques", "ring", "chain", "grid", "bridge", "hubs", "complete", "centres"),
        "the generated graph: one clique per cluster, ..., two cliques with a bridge, ...",
    )
    corruption: float = option(
        0.1, number(0, 1), "for cliques, the chance that a pair gains or loses its edge"
    )
    centres: int = option(
        4, whole(), "for centres, the nodes without rows, each of which serves its own devices"
    )
    centre_weight: float = option(1.0, number(), "the weight of the edge between any two centres")
    pattern: str = option(
        "clustered",
        one_of("clustered", "smooth", "trend", "rough"),
        "coefficients are equal within clusters, or drift along the graph; or, by the devices' "
        "order, rise evenly from 0 to --signal or follow a rough curve",
    )
    roughness: float = option(
        0.5, number(0.1, 1), "on a rough curve, devices j places apart differ by about (j/V)^X"
    )
    clusters: int | None = option(
        None,
        whole(),
        "clusters, or anchors of a smooth pattern (default: 5; 2 for bridge; one a centre)",
    )
    signal: float = option(1.0, number(), "coefficients have standard deviation X·p^(-1/4)")
    correlation: float = option(0.0, number(0, 1), "correlation between any two predictors")
    noise: float = option(1.0, number(), "standard deviation of the noise in linear, huber, mean")
    size_spread: float = option(
        0.0, number(0, 5), "standard deviation of the log of the devices' numbers of rows"
    )
    noise_spread: float = option(
        0.0, number(0, 5), "standard deviation of the log of the devices' noise levels"
    )
    outliers: float = option(
        0.1, number(0, 1), "for huber, the share of rows with ten times the noise"
    )
    intercept: bool = option(False, SWITCH, "draw an intercept like the other coefficients")
    offsets: bool = option(False, SWITCH, "for poisson, give each row a log exposure")
    seed: int = option(0, whole(0), "the seed of every draw")


def refuse_idle_scenario(given: dict[str, Any], generated: bool) -> None:
    """A flag without effect would leave the user believing in a problem that was not drawn."""
    scenario = checked(Scenario, given)
    model, noisy = scenario.model, model_of(scenario.model).free_dispersion
    conditions = {
        "devices": (generated, "without --graph"),
        "topology": (generated, "without --graph"),
        "corruption": (generated and scenario.topology == "cliques", "on generated cliques"),
        "centres": (scenario.topology == "centres", "with --topology centres"),
        "centre_weight": (scenario.topology == "centres", "with --topology centres"),
        "roughness": (scenario.pattern == "rough", "with --pattern rough"),
        "clusters": (scenario.pattern in ("clustered", "smooth"), "with clustered or smooth"),
        "outliers": (model == "huber", "with --model huber"),
        "noise": (noisy, "with linear, huber or mean"),
        "noise_spread": (noisy, "with linear, huber or mean"),
    }
    for name, (applies, when) in conditions.items():
        if name in given and not applies:
            raise InputError(f"{flag(name)} has an effect only {when}. Drop it.")


class SimulationFiles(OptionGroup):
    """Files."""

    out: str | None = option(None, replace(PATH, metavar="DIR"), "the folder to write (required)")
    graph: str | None = option(None, PATH, "simulate on this graph instead of a generated one")
    per_device: bool = option(False, SWITCH, "write a folder with one table per device")
    overwrite: bool = option(False, SWITCH, "replace an earlier simulation in --out")


def several(kind: Kind) -> Kind:
    """One axis of a grid: distinct values in ascending order."""

    def convert(given: Any) -> tuple[Any, ...]:
        parts = given.split(",") if isinstance(given, str) else given
        return tuple(sorted({kind.convert(part) for part in parts}))

    wanted = f"values separated by commas, each {kind.wanted}"
    return Kind(wanted, f"{kind.metavar},...", convert)


SIZES = "smoke", "quick", "published"


class FolderOptions(OptionGroup):
    """The run."""

    out: str | None = option(None, replace(PATH, metavar="DIR"), "the folder to write (required)")
    size: str = option(
        "quick", one_of(*SIZES), "sets the grid and the replicates: seconds, minutes, or in full"
    )
    replicates: int = option(
        None, whole(), "independent draws (default: set by --size, or by the file)"
    )
    seed: int = option(0, whole(0), "fixes every random draw, whatever the number of ranks")
    resume: bool = option(False, SWITCH, "continue the study in --out, or add replicates to it")
    overwrite: bool = option(False, SWITCH, "replace an earlier study in --out")
    quiet: bool = option(False, SWITCH, "print only warnings and errors")


class ProblemFlags(ReadingOptions):
    """In place of what a study file's [problem] says."""

    model: str | None = option(None, one_of(*LOSSES), "the loss, in place of the file's")
    lam: float | None = option(None, number(), "λ, in place of the file's")
    availability: tuple[float, ...] = option(
        (), several(number(0, 1, strict=True)), "chances of being present, in place of the file's"
    )


class FileOptions(OptionGroup):
    """The top of a study file."""

    title: str | None = option(None, NAME, "the heading of the page")
    about: str | None = option(None, NAME, "its first paragraph")
    replicates: int = option(1, whole(), "independent draws")
    seed: int = option(0, whole(0), "fixes every random draw")
    layout: str = option(
        "devices",
        one_of("devices", "replicates"),
        "each fit spans the ranks, or whole fits are spread over them",
    )
    measure: str = option(
        "rounds", one_of("rounds", "answer"), "follow each fit's rounds, or take only its answer"
    )
    slope: float | None = option(
        None, number(float("-inf")), "the theory's exponent along the first grid, for a guide line"
    )


class ArmOptions(OptionGroup):
    """What a study file may say of a fit besides the flags of fit."""

    uneven: bool = option(
        False, SWITCH, "the devices' chances of being present run evenly from availability to 1"
    )
    tuned: str | None = option(
        None,
        one_of("sgd", "subgradient"),
        "run this solver on a grid of step sizes, and keep the best at each round",
    )


class ElectionOptions(OptionGroup):
    """The data."""

    votes: str | None = option(
        None, PATH, "2020_US_County_Level_Presidential_Results.csv (required)"
    )
    facts: str | None = option(None, PATH, "county_facts.csv (required)")
    graph: str | None = option(
        None, PATH, "your own graph of states, by postal code, in place of their borders"
    )
    min_rows: int = option(51, whole(3), "leave out states with fewer counties")
    predictors: int | None = option(None, whole(), "use only the first N (default: all)")


class DigitsOptions(OptionGroup):
    """The clients."""

    split: tuple[str, ...] = option(
        ("rotations", "skew"), several(one_of("rotations", "skew")), "how the clients differ"
    )
    side: str = option(
        "4", one_of("4", "8"), "multinomial sees images of this many pixels a side; 8 is far slower"
    )
    rounds: int = option(500, whole(), "rounds of each network")
