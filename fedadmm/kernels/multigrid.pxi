cdef extern from "multigrid.h":
    ctypedef struct Level:
        idx count, p, peeled
        idx *order
        idx *bounds
        idx *neighbours
        double *weights
        idx *aggregate
        double *inverses
        double *b
        double *x
        const double *metric
        Level *coarser
    void arrange(Level *, idx, const idx *, const double *, idx *)
    idx join(Level *, idx, const idx *, const double *, idx *, double *)
    idx contract(const Level *, idx, idx *, double *, idx *)
    void factor_levels(const Level *, const double *, const double *, double *)
    void respond_jointly(Level *, const double *, const double *, const double *, const double *,
                         double *)
    void add_laplacian(const Level *, const double *, double *)


cdef class Levels:
    """A weighted graph, and the ever coarser ones that aggregating its nodes makes."""

    cdef Level l
    cdef object alive
    cdef Levels coarser

    def __init__(self, idx count, ends, weights, metric):
        cdef idx edges = len(weights), p = len(metric), aggregates
        whole = np.empty(4 * count + 1 + 2 * edges, np.int64)
        real = np.empty(2 * edges + count * (stored(p) + 2 * p) + p)
        room = np.empty(2 * count, np.int64)
        self.alive = whole, real, metric
        cdef Level *l = &self.l
        l.count, l.p, l.metric = count, p, vector(metric)
        l.order = indices(whole)
        l.aggregate = l.order + count
        l.bounds = l.aggregate + count
        l.neighbours = l.bounds + 2 * count + 1
        l.weights = vector(real)
        l.inverses = l.weights + 2 * edges
        l.b = l.inverses + count * stored(p)
        l.x = l.b + (count + 1) * p
        arrange(l, edges, indices(ends), vector(weights), indices(room))
        aggregates = join(l, edges, indices(ends), vector(weights), indices(room), l.b)
        if aggregates:
            ends, weights = np.empty(2 * edges, np.int64), np.empty(edges)
            edges = contract(l, aggregates, indices(ends), vector(weights), indices(room))
            self.coarser = Levels(aggregates, ends, weights[:edges], metric)
            l.coarser = &self.coarser.l

    def factor(self, matrices, diagonals):
        room = np.empty(self.l.p * self.l.p)
        factor_levels(&self.l, stack(matrices), matrix(diagonals), vector(room))

    def respond(self, rhs, base, origin, guess, out):
        respond_jointly(&self.l, matrix(rhs), matrix(base), matrix(origin), matrix(guess), matrix(out))

    def add_laplacian(self, x, out):
        add_laplacian(&self.l, matrix(x), matrix(out))
