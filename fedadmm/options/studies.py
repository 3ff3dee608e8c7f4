"""The options of simulated problems and of the studies, whose defaults are the quick size's."""

import math
from typing import Any

from fedadmm.errors import InputError
from fedadmm.model.catalog import model_of
from fedadmm.model.losses import LOSSES
from fedadmm.options.declare import OptionGroup, checked, flag
from fedadmm.options.kinds import COUNT, FOLDER, NAME, NUMBER, PATH, SWITCH, number, one_of, whole
from fedadmm.options.reading import ReadingOptions

SIZES = "smoke", "quick", "published"
_TOPOLOGY = one_of("cliques", "ring", "chain", "grid", "bridge", "hubs", "complete", "centres")


class Scenario(OptionGroup):
    """The simulated problem."""

    model: str = one_of(*LOSSES).option("how responses arise; huber adds outliers", "linear")
    devices: int = COUNT.option("in a generated graph", 20)
    rows: int = COUNT.option("per device", 100)
    predictors: int = COUNT.option("p; for mean, the length of z", 20)
    topology: str = _TOPOLOGY.option("the generated graph", "cliques")
    corruption: float = number(0, 1).option("for cliques, a pair's chance to be wrong", 0.1)
    centres: int = COUNT.option("nodes without rows, each serving its own devices", 4)
    centre_weight: float = NUMBER.option("of the edge between two centres", 1.0)
    pattern: str = one_of("clustered", "smooth", "trend", "rough").option(
        "coefficients vary by cluster or along the graph; or by the devices' order", "clustered"
    )
    roughness: float = number(0.1, 1).option("devices j places apart differ by about (j/V)^X", 0.5)
    clusters: int | None = COUNT.option("how many (default: 5; 2 for bridge; one a centre)")
    signal: float = NUMBER.option("coefficients have standard deviation X·p^(-1/4)", 1.0)
    correlation: float = number(0, 1).option("between any two predictors", 0.0)
    noise: float = NUMBER.option("its standard deviation, in linear, huber and mean", 1.0)
    size_spread: float = number(0, 5).option("standard deviation of the devices' log sizes", 0.0)
    noise_spread: float = number(0, 5).option("likewise of their log noise levels", 0.0)
    outliers: float = number(0, 1).option("for huber, the share of rows with tenfold noise", 0.1)
    intercept: bool = SWITCH.option("draw an intercept too")
    offsets: bool = SWITCH.option("for poisson, give each row a log exposure")
    seed: int = whole(0).option("fixes every random draw", 0)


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


class FolderOptions(OptionGroup):
    """The run."""

    out: str | None = FOLDER.option("the folder to write")
    size: str = one_of(*SIZES).option("the grid and replicates: seconds, minutes, or all", "quick")
    replicates: int = COUNT.option("independent draws (default: set by --size, or by the file)")
    seed: int = whole(0).option("fixes every random draw", 0)
    resume: bool = SWITCH.option("continue the study in --out, or add replicates to it")
    overwrite: bool = SWITCH.option("replace an earlier run there")
    quiet: bool = SWITCH.option("print only warnings and errors")


class ProblemFlags(ReadingOptions):
    """In place of what a study file's [problem] says."""

    model: str | None = one_of(*LOSSES).option("the loss")
    lam: float | None = NUMBER.option("λ")
    availability: tuple[float, ...] = (
        number(0, 1, strict=True).several().option("chances of presence")
    )


class FileOptions(OptionGroup):
    """The top of a study file."""

    title: str | None = NAME.option("the heading of the page")
    about: str | None = NAME.option("its first paragraph")
    replicates: int = COUNT.option("independent draws", 1)
    seed: int = whole(0).option("fixes every random draw", 0)
    layout: str = one_of("devices", "replicates").option("what is spread over the ranks", "devices")
    measure: str = one_of("rounds", "answer").option("what is recorded of each fit", "rounds")
    slope: float | None = number(-math.inf).option("the theory's exponent along the first grid")


class ArmOptions(OptionGroup):
    """What a study file may say of a fit besides the flags of fit."""

    uneven: bool = SWITCH.option("the chances of being present run evenly from availability to 1")
    tuned: str | None = one_of("sgd", "subgradient").option("run it at each round's best step size")


class ElectionOptions(OptionGroup):
    """The data."""

    votes: str | None = PATH.option("2020_US_County_Level_Presidential_Results.csv (required)")
    facts: str | None = PATH.option("county_facts.csv (required)")
    graph: str | None = PATH.option("your own graph of states, by postal code (default: borders)")
    min_rows: int = whole(3).option("leave out states with fewer counties", 51)
    predictors: int | None = COUNT.option("use only the first N (default: all)")


_SPLITS = one_of("rotations", "skew").several()


class DigitsOptions(OptionGroup):
    """The clients."""

    split: tuple[str, ...] = _SPLITS.option("how the clients differ", ("rotations", "skew"))
    side: str = one_of("4", "8").option("pixels a side, for multinomial; 8 is far slower", "4")
    rounds: int = COUNT.option("rounds of each network", 500)
