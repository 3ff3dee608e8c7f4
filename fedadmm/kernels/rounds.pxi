# The part of _core.pyx that runs stochastic rounds, as `Run.step` does one at a time.

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memset

cdef extern from "rounds.h":
    ctypedef struct Devices:
        Sample rows
        idx count, batch
        const uint64_t *keys
        const double *share
        const double *stiffness
        const double *offset
        const double *rhs
        double *theta
        idx *picks
        uint8_t *taken
        int offline
    ctypedef struct Sgd:
        const double *load
        const double *smoothness
        const double *l1
        double convexity, step
        double *steps
        double *average
        double *lead
        double *scatter
    ctypedef struct Saga:
        const double *metric
        const double *diagonal
        const double *inverses
        const double *fraction
        double *table
        double *memory
        double *centre
        double *slope
        const double *l1_rho
        const double *threshold
        double *l1_state
    void sgd_steps(const Devices *, const Sgd *, idx, const uint8_t *, const double *)
    void saga_steps(const Devices *, const Saga *, idx, const uint8_t *)


cdef class Rounds:
    """One rank's devices and edges. `exchange(live)` sends the messages and returns the wait."""

    cdef Devices d
    cdef BoundEdges edges
    cdef idx interior, local_steps
    cdef double *rhs
    cdef object exchange, alive

    def __init__(self, data, const uint64_t[::1] keys, idx batch, idx local_steps, share, stiffness,
                 offset, rhs, bint offline, BoundEdges edges, idx interior, exchange):
        cdef Sample s = sample_of(data)
        cdef idx most = most_rows(&s, keys.shape[0])
        picks, taken = np.empty(min(batch, most), np.int64), np.zeros(most, np.uint8)
        self.alive = data, keys, share, stiffness, offset, rhs, picks, taken
        self.edges, self.interior, self.exchange = edges, interior, exchange
        self.local_steps, self.rhs = local_steps, matrix(rhs)
        self.d = Devices(s, keys.shape[0], batch, &keys[0], vector(share), matrix(stiffness),
                         matrix(offset), self.rhs, NULL, indices(picks), flags(taken), offline)

    def sgd(self, span, theta, load, smoothness, l1, double convexity, double step, steps, average,
            lead, scatter):
        cdef Sgd s = Sgd(matrix(load), vector(smoothness), matrix(l1), convexity, step,
                         vector(steps), matrix(average), matrix(lead), vector(scatter))
        self.run(span, theta, &s, NULL)

    def saga(self, span, theta, metric, diagonal, inverses, fraction, table, memory, centre, slope,
             l1_rho=None, threshold=None, l1_state=None):
        cdef Saga s = Saga(vector(metric), matrix(diagonal), matrix(inverses), vector(fraction),
                           vector(table), matrix(memory), matrix(centre), matrix(slope),
                           matrix(l1_rho), matrix(threshold), matrix(l1_state))
        self.run(span, theta, NULL, &s)

    cdef run(self, span, theta, const Sgd *sgd, const Saga *saga):
        cdef const uint8_t[:, ::1] present = span.present, live = span.live
        cdef const double[:, ::1] propensity = span.propensity
        cdef const Edges *g = &self.edges.g
        cdef const uint8_t *working = NULL
        cdef idx t, k, number = span.before * self.local_steps, count = self.edges.count
        self.d.theta = matrix(theta)
        for t in range(present.shape[0]):
            PyErr_CheckSignals()
            for k in range(self.local_steps):
                number += 1
                if sgd:
                    sgd_steps(&self.d, sgd, number, &present[t, 0], &propensity[t, 0])
                else:
                    saga_steps(&self.d, saga, number, &present[t, 0])
            if live is not None:
                working = &live[t, 0]
            memset(self.rhs, 0, sizeof(double) * self.d.count * g.p)
            if self.interior < count:
                sweep(g, self.interior, count, self.d.theta, 1, working, NULL, True)
                wait = self.exchange(None if live is None else span.live[t])
            sweep(g, 0, self.interior, self.d.theta, 1, working, self.rhs, True)
            if self.interior < count:
                wait()
                sweep(g, self.interior, count, NULL, 1, NULL, self.rhs, False)
