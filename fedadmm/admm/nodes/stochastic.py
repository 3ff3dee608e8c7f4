"""What sgd and saga share: their minibatches, and running many rounds in the compiled core."""

from typing import Any

import numpy as np

from fedadmm.admm.nodes.base import NodeStep
from fedadmm.kernels import backend
from fedadmm.kernels.risk import Sample
from fedadmm.kernels.streams import stream_keys
from fedadmm.model.risk import LossRisks


def minibatch_keys(nodes: NodeStep) -> Any:
    return stream_keys(nodes.settings.seed, "minibatch", nodes.problem.block.devices)


def compiled_rounds(nodes: NodeStep) -> Any:
    """The core's `Rounds` for this rank, or None if the loss or the penalty needs Python."""
    links, terms, settings = nodes.links, nodes.problem.terms, nodes.settings
    risk = terms.risk
    if type(risk) is not LossRisks or not links.edges.compiled:
        return None
    rows = risk.rows
    data = Sample(rows.starts, rows.x, rows.y, rows.offset, risk.weight, risk.loss).compiled()
    return data and backend.core.Rounds(
        data,
        minibatch_keys(nodes),
        settings.batch_size,
        settings.local_steps,
        np.ascontiguousarray(terms.share),
        np.ascontiguousarray(terms.stiffness()),
        terms.shrinkage(np.zeros(nodes.theta.shape)),
        links.rhs,
        nodes.presence.offline,
        links.edges.compiled,
        links.block.interior.stop,
        links.exchange.start,
    )
