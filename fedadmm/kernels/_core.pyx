# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""Hands NumPy's buffers to the C kernels. The callers in this folder vouch for the shapes."""

import numpy as np

from libc.stdint cimport int64_t as idx, uint8_t, uint64_t

cdef extern from "dense.h":
    idx stored(idx)
    void pivots(idx, idx, const double *, double, double *, double *)
    void invert_narrow(idx, idx, const double *, const double *, double *)
    void apply(idx, idx, const double *, const double *, double *)
    void invert(idx, idx, const double *, const double *, double *)
    void respond(idx, idx, const double *, const double *, const double *, const double *,
                 const double *, double *)

cdef extern from "forest.h":
    void grow(idx, idx, const idx *, idx *, idx *, idx *, idx *)

cdef extern from "imbalance.h":
    ctypedef struct Units:
        idx count, p
        const double *norm
        const double *curvature
        const double *leverage
        const double *natural
        const double *faintest
        const double *linear
        const double *quadratic
        const double *l1
    void imbalances(const Units *, const double *, const double *, const double *, const double *,
                    const double *, const double *, double, double *)

cdef extern from "streams.h":
    double uniform(uint64_t, uint64_t)

cdef extern from "sparse.h":
    void sparse_product(idx, idx, const idx *, const idx *, const double *, const double *,
                        double *)

cdef extern from "components.h":
    void components(idx, idx, const idx *, idx *)

cdef extern from "edges.h":
    ctypedef struct Edges:
        idx p
        const idx *ends
        double *state
        double *kept
        const uint8_t *proximal
        const double *rho
        const double *weights
        const double *metric
        const double *inside
        const double *stiffness
        double *slack
        double lam
        int penalty
        const double *joined
    void sweep(const Edges *, idx, idx, const double *, double, const uint8_t *, double *, int)
    void update_variables(const Edges *, idx, double *, double *, double *, double *)
    void increments(const Edges *, idx, const double *, double, float *, float *)
    void place(const Edges *, idx, const double *)
    void residuals(const Edges *, idx, const double *, const double *, double *, double *, double *,
               double *)


# These return pointers into arrays that the caller keeps alive.
cdef double *vector(const double[::1] values):
    return NULL if values is None else <double *>&values[0]


cdef double *matrix(const double[:, ::1] values):
    return NULL if values is None else <double *>&values[0, 0]


cdef double *stack(const double[:, :, ::1] values):
    return <double *>&values[0, 0, 0]


cdef idx *indices(const idx[::1] values):
    return <idx *>&values[0]


cdef uint8_t *flags(const uint8_t[::1] values):
    return NULL if values is None else <uint8_t *>&values[0]


def apply_each(matrices, const double[:, ::1] vectors, out):
    apply(vectors.shape[0], vectors.shape[1], stack(matrices), matrix(vectors), matrix(out))


def invert_each(matrices, const double[:, ::1] diagonals, out):
    invert(diagonals.shape[0], diagonals.shape[1], stack(matrices), matrix(diagonals), stack(out))


def pivots_each(matrices, double least, double[:, ::1] out):
    room = np.empty(out.shape[1] ** 2)
    pivots(out.shape[0], out.shape[1], stack(matrices), least, matrix(out), vector(room))


def add_rows(to, source, weights, const double[:, ::1] rows, out):
    sparse_product(len(to), rows.shape[1], indices(to), indices(source), vector(weights),
                   matrix(rows), matrix(out))


def stored_size(idx p):
    return stored(p)


def invert_narrow_each(matrices, const double[:, ::1] diagonals, out):
    invert_narrow(diagonals.shape[0], diagonals.shape[1], stack(matrices), matrix(diagonals),
                  matrix(out))


def respond_each(inverses, metric, const double[:, ::1] rhs, base, origin, out):
    respond(rhs.shape[0], rhs.shape[1], matrix(inverses), vector(metric), matrix(rhs),
            matrix(base), matrix(origin), matrix(out))


def grow_forest(ends, order, link, depth):
    room = np.full(len(order) + len(ends), -1)
    grow(len(order), len(ends) // 2, indices(ends), indices(order), indices(link), indices(depth),
         indices(room))


def measure_imbalances(units, imbalance, theta, lengths, duals, load, metric, double tol, out):
    norm, curvature, leverage, natural, faintest, linear, quadratic, l1 = units
    cdef Units s = Units(len(theta), len(norm), vector(norm), matrix(curvature), matrix(leverage),
                         vector(natural), vector(faintest), vector(linear), vector(quadratic),
                         matrix(l1))
    imbalances(&s, matrix(imbalance), matrix(theta), vector(lengths), matrix(duals), vector(load),
               vector(metric), tol, matrix(out))


def draw(const uint64_t[::1] keys, const idx[::1] counters, double[:, ::1] out):
    cdef idx t, u
    for t in range(counters.shape[0]):
        for u in range(keys.shape[0]):
            out[t, u] = uniform(keys[u], counters[t])


def label_components(const idx[:, ::1] edges, idx[::1] parent):
    components(parent.shape[0], edges.shape[0], &edges[0, 0], &parent[0])


include "multigrid.pxi"
include "risk.pxi"


cdef class BoundEdges:
    """The arrays of an `Edges`, looked up once rather than in every round."""

    cdef Edges g
    cdef idx count
    cdef object alive, kept

    def __init__(self, edges, int penalty):
        self.count, _, p = edges.state.shape
        ends, inside = edges.ends.reshape(-1), edges.inside.astype(float)
        self.kept, slack = np.zeros(self.count), np.zeros(p)
        self.alive = list(vars(edges).values()), ends, inside, slack
        self.g = Edges(
            p, indices(ends), stack(edges.state), vector(self.kept), flags(edges.proximal),
            vector(edges.rho), vector(edges.weights), vector(edges.metric), vector(inside),
            vector(edges.stiffness), vector(slack), edges.lam, penalty, matrix(edges.joined),
        )

    def sweep(self, idx first, idx last, theta, double relax, live, rhs, bint measured):
        sweep(&self.g, first, last, matrix(theta), relax, flags(live), matrix(rhs), measured)

    def update_variables(self, variables, by_edge, by_column, sizes):
        update_variables(&self.g, self.count, stack(variables), matrix(by_edge), matrix(by_column),
                         matrix(sizes))

    def increments(self, before, double unit, float[::1] step, float[::1] residual):
        increments(&self.g, self.count, vector(before), unit, &step[0], &residual[0])

    def place(self, variables):
        place(&self.g, self.count, stack(variables))

    def residuals(self, theta, norm, differences, dual_sum, primal_residual, dual_size):
        # The next round's prox starts from `kept`, which a check must therefore leave alone.
        cdef Edges g = self.g
        kept = self.kept.copy()
        g.kept = vector(kept)
        residuals(&g, self.count, matrix(theta), vector(norm), matrix(differences),
                  matrix(dual_sum), vector(primal_residual), matrix(dual_size))


include "rounds.pxi"
