"""Under mpirun: select edges on a chain of three devices, one per rank, and watch the traffic."""

from mpi4py import MPI

from fedadmm.errors import Notes
from fedadmm.inference.edge_selection import select_edges
from fedadmm.network.launch import world_of
from fedadmm.options.fit import FitOptions
from fedadmm.problem.prepare import prepare
from fedadmm.studies.simulation.simulate import simulate

with world_of(MPI.COMM_WORLD) as world:
    exchange, addressees = world.start_exchange, set()

    def watched(outgoing, incoming):
        addressees.update(outgoing)
        return exchange(outgoing, incoming)

    world.start_exchange = watched
    for test in ("corrected", "published", "held-out"):
        sent, options = [], FitOptions(select_edges=0.05, edge_test=test)
        for rows in (50, 5000):
            drawn = simulate(devices=3, topology="chain", rows=rows, predictors=4)
            task = prepare(drawn.federation(world), options, Notes())
            before = world.bytes_sent
            select_edges(task, options, Notes())
            sent.append(world.bytes_sent - before)
        assert 0 < sent[1] < 1.2 * sent[0], sent
    (own,) = task.federation.devices
    assert addressees == {task.federation.owner[v] for v in range(3) if abs(v - own) == 1}
