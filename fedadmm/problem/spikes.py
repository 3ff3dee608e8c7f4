"""Responses so far out, such as a fill value of 1e20, that they would round all others away."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats, group_medians
from fedadmm.errors import InputError, Notes, some
from fedadmm.problem.task import Task

_FAR = 1e7  # typical deviations from the device's median
_HOPELESS = 1e12  # typical responses


def without_spikes(task: Task, median: Callable[[Floats], float], notes: Notes) -> Task:
    """Move such responses in, for a loss that is linear far out. Collective.

    Its minimiser depends on the side of the fit on which they lie, and not on how far.
    `median` takes positive numbers from all ranks.
    """
    rows, y = task.rows, task.rows.y
    centres = np.where(rows.sizes > 2, group_medians(rows.device, y, rows.count), 0.0)
    deviations = np.abs(y - centres[rows.device])
    if not task.world.max(deviations.any()):
        return task
    if names := task.names_where(np.abs(centres) > _HOPELESS * median(np.abs(y[y != 0]))):
        raise InputError(
            f"Most responses of {some(names)} are over {_HOPELESS:g} times the others. If they "
            "stand for missing values, leave those cells empty and add --drop-missing."
        )
    spread = np.where(rows.sizes > 2, group_medians(rows.device, deviations, rows.count), 0.0)
    reach = _FAR * np.maximum(spread, median(deviations[deviations > 0]))[rows.device]
    far = deviations > reach
    if not (names := task.names_where(rows.sums(far * 1.0) > 0)):
        return task
    notes.warn(
        f"Some responses of {some(names)} lie over {_FAR:g} typical deviations out, and are "
        "treated as lying that far. If they stand for missing values, leave those cells empty "
        "and add --drop-missing."
    )
    centre = centres[rows.device]
    return task.with_rows(replace(rows, y=np.where(far, centre + np.sign(y - centre) * reach, y)))
