"""How fast each solver reaches the minimiser while devices come and go."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fedadmm.model.attendance import Attendance
from fedadmm.options.solver import AbsenceOptions
from fedadmm.options.studies import DropoutOptions
from fedadmm.studies.base import Row, grid
from fedadmm.studies.solvers import SolverStudy


class Variant(NamedTuple):
    solver: str
    absence: str = "idle"
    ipw: str | None = None
    bursts: bool = False
    alike: bool = False
    """Every device is as rare as the rarest: the case in which the published bound is tight."""


VARIANTS = {
    "sgd, known π": Variant("sgd", ipw="known"),
    "sgd, estimated π": Variant("sgd", ipw="estimated"),
    "sgd, unweighted": Variant("sgd", ipw="off"),
    "sgd, bursts": Variant("sgd", ipw="known", bursts=True),
    "sgd, offline": Variant("sgd", "offline"),
    "sgd, all at π_min": Variant("sgd", ipw="known", alike=True),
    "saga": Variant("saga"),
    "saga, bursts": Variant("saga", bursts=True),
    "saga, offline": Variant("saga", "offline"),
    "exact, offline": Variant("exact", "offline"),
}


class Dropout(SolverStudy[DropoutOptions]):
    """Distance from the minimiser when devices are absent, by round and by bytes sent."""

    group = DropoutOptions
    keys = ("availability", "method", "round")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "rounds": 100, "devices": 10, "predictors": 3},
        "quick": {"replicates": 20},
        "published": {"replicates": 100, "rounds": 10_000, "availability": (0.1, 0.2, 0.5)},
    }

    def cells(self) -> list[Row]:
        """Full attendance is always among the levels, as the yardstick."""
        return grid(availability=sorted({*self.options.availability, 1.0}))

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        course, lowest = self.course(seed), cell["availability"]
        size = course.task.graph.size
        uneven = np.random.default_rng([seed, 1]).permutation(np.linspace(lowest, 1, size))
        followed: dict[Variant, list[Row]] = {}
        for method, variant in VARIANTS.items():
            if lowest == 1:  # then the ways of handling absence coincide
                variant = Variant(variant.solver, "offline")
            if variant not in followed:
                chances = Attendance(np.full(size, lowest) if variant.alike else uneven)
                burst = self.options.burst if variant.bursts else None
                absence = AbsenceOptions(absence=variant.absence, ipw=variant.ipw, burst=burst)
                plan = self.plan(variant.solver, seed, attendance=chances, absence=absence)
                followed[variant] = list(course.follow(plan))
            yield from ({"method": method, **row} for row in followed[variant])
