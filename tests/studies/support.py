"""A shipped study file on a small problem, without a folder."""

from fedadmm.errors import Notes
from fedadmm.network.world import World
from fedadmm.studies.design import read_design
from fedadmm.studies.experiment import Experiment
from fedadmm.studies.results import Results


def shipped(name, **problem):
    return Experiment(read_design(name, Notes(), **problem), 0, Notes(), World())


def measured(study, seeds):
    rows = [
        {"replicate": seed, **cell, **row}
        for cell in study.cells
        for seed in seeds
        for row in study.measure(cell, seed)
    ]
    return Results(rows, study.keys)
