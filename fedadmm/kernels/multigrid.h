/* The compiled form of multigrid.py. */
#pragma once
#include "components.h"
#include "dense.h"
#include "streams.h"

typedef struct Level {
    idx count, p;
    idx peeled;          /* how many nodes, at the head of `order`, make up trees */
    idx *order;
    idx *bounds;         /* u's earlier neighbours begin at bounds[2u], its later ones at bounds[2u + 1] */
    idx *neighbours;
    double *weights;     /* of the edges to `neighbours` */
    idx *aggregate;      /* a node of the coarser level; for a peeled node, a spare row after them */
    double *inverses, *b, *x;
    const double *metric;
    struct Level *coarser;
} Level;

#define EARLIER(l, u, k) for (idx k = (l)->bounds[2 * (u)]; k < (l)->bounds[2 * (u) + 1]; k++)
#define LATER(l, u, k) for (idx k = (l)->bounds[2 * (u) + 1]; k < (l)->bounds[2 * (u) + 2]; k++)

/* Orders the nodes: leaves for as long as there are any, and then the rest. Lists their neighbours. */
static void arrange(Level *l, idx edges, const idx *ends, const double *weights) {
    idx count = l->count, n = 0;
    ZEROS(idx, degree, count); ZEROS(idx, others, count);
    for (idx k = 0; k < 2 * edges; k++) degree[ends[k]]++, others[ends[k]] ^= ends[k ^ 1];
    l->bounds[0] = 0;
    for (idx u = 0; u < count; u++) {
        l->bounds[2 * u + 1] = l->bounds[2 * u];
        l->bounds[2 * u + 2] = l->bounds[2 * u] + degree[u];
        if (degree[u] <= 1) l->order[n++] = u;
    }
    for (idx i = 0; i < n; i++) {
        idx u = l->order[i], v = others[u];
        if (degree[u] && (others[v] ^= u, --degree[v] == 1)) l->order[n++] = v;
        degree[u] = 0;
    }
    l->peeled = n;
    /* A step waits for its neighbours' results, so it had better not follow the node next to it. */
    for (idx first = 0; first < count; first += 8)
        for (idx odd = 0; odd < 2; odd++)
            for (idx u = first + odd; u < smaller(first + 8, count); u += 2)
                if (degree[u]) l->order[n++] = u;
    idx *last = degree, *place = others;
    for (idx i = 0; i < count; i++) place[l->order[i]] = i, last[i] = l->bounds[2 * i + 2];
    for (idx k = 0; k < 2 * edges; k++) {
        idx u = ends[k], v = ends[k ^ 1], at = place[v] < place[u] ? l->bounds[2 * u + 1]++ : --last[u];
        l->neighbours[at] = v, l->weights[at] = weights[k / 2];
    }
}

/* Joins each node that is left to its strongest neighbour, and returns the number of aggregates.
   Ties are broken at random, since a run of equal weights would make one long aggregate. */
static idx join(Level *l, idx edges, const idx *ends, const double *weights) {
    idx count = l->count, *parent = l->aggregate, aggregates = 0;
    ZEROS(idx, best, count); ZEROS(double, strongest, count);
    for (idx u = 0; u < count; u++) best[u] = parent[u] = u;
    for (idx i = 0; i < l->peeled; i++) strongest[l->order[i]] = -1;
    for (idx e = 0; e < edges; e++) {
        idx u = ends[2 * e], v = ends[2 * e + 1];
        double strength = weights[e] * (1 + 1e-3 * uniform(0, e));
        if (strongest[u] < 0 || strongest[v] < 0) continue;
        if (!(strength < strongest[u])) strongest[u] = strength, best[u] = v;
        if (!(strength < strongest[v])) strongest[v] = strength, best[v] = u;
    }
    for (idx u = 0; u < count; u++) unite(parent, u, best[u]);
    for (idx u = 0; u < count; u++)
        parent[u] = strongest[u] < 0 ? -1 : parent[u] == u ? aggregates++ : parent[parent[u]];
    for (idx i = 0; i < l->peeled; i++) parent[l->order[i]] = aggregates;
    return aggregates;
}

/* Writes the edges between aggregates, each with the sum of its weights, and returns their number. */
static idx contract(const Level *l, idx aggregates, idx *ends, double *weights) {
    idx edges = 0;
    ZEROS(idx, first, aggregates); ZEROS(idx, edge_to, aggregates); ZEROS(idx, next, l->count);
    for (idx c = 0; c < aggregates; c++) first[c] = edge_to[c] = -1;
    for (idx i = l->peeled; i < l->count; i++) {
        idx u = l->order[i];
        next[u] = first[l->aggregate[u]], first[l->aggregate[u]] = u;
    }
    for (idx c = 0; c < aggregates; c++)
        for (idx u = first[c], before = edges; u >= 0; u = next[u])
            for (idx k = l->bounds[2 * u]; k < l->bounds[2 * u + 2]; k++) {
                idx other = l->aggregate[l->neighbours[k]];
                if (other >= c) continue;
                if (edge_to[other] < before) {
                    ends[2 * edges] = other, ends[2 * edges + 1] = c, weights[edges] = 0;
                    edge_to[other] = edges++;
                }
                weights[edge_to[other]] += l->weights[k];
            }
    return edges;
}

/* A level and its arrays lie in one block of so many numbers. */
static idx level_size(idx count, idx edges, idx p) {
    return sizeof(Level) / 8 + 4 * count + 1 + 4 * edges + count * (stored(p) + 2 * p) + p;
}

/* Makes the level of a graph whose `sizes` are its numbers of nodes and of edges, below a `finer` one
   or NULL. The last three arguments then describe the next coarser graph, which may be empty. */
static void make_level(Level *l, Level *finer, idx p, const double *metric, idx *sizes, idx *ends,
                       double *weights) {
    idx count = sizes[0], edges = sizes[1];
    *l = (Level){.count = count, .p = p, .metric = metric, .order = (idx *)(l + 1)};
    l->aggregate = l->order + count, l->bounds = l->aggregate + count;
    l->neighbours = l->bounds + 2 * count + 1, l->weights = (double *)(l->neighbours + 2 * edges);
    l->inverses = l->weights + 2 * edges, l->b = l->inverses + count * stored(p);
    l->x = l->b + (count + 1) * p;
    if (finer) finer->coarser = l;
    arrange(l, edges, ends, weights);
    sizes[0] = join(l, edges, ends, weights);
    sizes[1] = contract(l, sizes[0], ends, weights);
}

/* Until its turn, a node's place in `inverses` gathers its block without the edges: from its members
   on the finer level, and from the peeled nodes that hang on it. `full` is room for one matrix. */
INLINE void factor_level(const Level *l, idx p, const double *matrices, const double *diagonals,
                         double *restrict full) {
    if (l->coarser) memset(l->coarser->inverses, 0, l->coarser->count * stored(p) * sizeof(double));
    if (matrices)
        for (idx u = 0; u < l->count; u++) {
            add_diagonal(matrices + u * p * p, p, diagonals + u * p, full);
            pack(full, p, l->inverses + u * stored(p));
        }
    for (idx i = 0; i < l->count; i++) {
        idx u = l->order[i];
        double *own = l->inverses + u * stored(p), load = 0;
        LATER(l, u, k) load += l->weights[k];
        if (i >= l->peeled) {
            EARLIER(l, u, k) load += l->weights[k] * (l->aggregate[l->neighbours[k]] < l->coarser->count);
            double *sum = l->coarser->inverses + l->aggregate[u] * stored(p);
            EACH(stored(p), ON(sum) += ON(own));
        }
        unpack(own, p, full);
        for (idx j = 0; j < p; j++) full[j * p + j] += load * l->metric[j];
        inverse(full, p);
        pack(full, p, own);
        if (i < l->peeled) LATER(l, u, k) {
            double *above = l->inverses + l->neighbours[k] * stored(p);
            for (idx r = 0; r < p; r++) {
                /* A weight far above the blocks cancels here; rounding must not flip the sign. */
                double tie = load * l->metric[r];
                EACH(r + 1, ON(above + row_at(r, p)) -= tie * load * ON(l->metric) * ON(full + r * p));
                above[row_at(r, p) + r] += tie * (1 + 1e-14);
            }
        }
    }
}

KERNEL void factor_levels(const Level *l, const double *matrices, const double *diagonals) {
    SCRATCH(full, l->p * l->p);
    WITH_WIDTH(l->p, for (; l; l = l->coarser, matrices = NULL) factor_level(l, p, matrices, diagonals, full));
}

/* Solves for the i-th node in order, given x at its neighbours up to the entry `stop`. */
INLINE void relax_node(const Level *l, idx p, idx i, idx stop, int onward, double *out) {
    idx u = l->order[i], soon = i + onward * AHEAD;
    SCRATCH(sum, p);
    if (4 < p && p <= NARROW && 0 <= soon && soon < l->count)
        fetch(l->inverses + l->order[soon] * stored(p), stored(p));
    EACH(p, ON(sum) = (lanes){0});
    for (idx k = l->bounds[2 * u]; k < stop; k++)
        EACH(p, ON(sum) += l->weights[k] * ON(l->x + l->neighbours[k] * p));
    EACH(p, ON(sum) = ON(l->b + u * p) + ON(l->metric) * ON(sum));
    stored_product(l->inverses + u * stored(p), p, sum, out);
}

/* Gauss-Seidel in order. What a step leaves unbalanced at earlier nodes goes to their aggregates. */
INLINE void sweep_forward(const Level *l, idx p, int from_zero) {
    SCRATCH(z, p); SCRATCH(step, p);
    for (idx i = 0; i < l->count; i++) {
        idx u = l->order[i], left = i >= l->peeled;
        relax_node(l, p, i, l->bounds[2 * u + 1 + (left && !from_zero)], 1, z);
        EACH(p, ON(step) = ON(l->metric) * (ON(z) - ON(l->x + u * p)); ON(l->x + u * p) = ON(z));
        if (left) EARLIER(l, u, k) {
            double *coarse = l->coarser->b + l->aggregate[l->neighbours[k]] * p;
            EACH(p, ON(coarse) += l->weights[k] * ON(step));
        }
    }
}

/* Adds the coarser level's correction, and sweeps back. */
INLINE void sweep_back(const Level *l, idx p) {
    for (idx i = l->peeled; i < l->count; i++) {
        idx u = l->order[i];
        EACH(p, ON(l->x + u * p) += ON(l->coarser->x + l->aggregate[u] * p));
    }
    for (idx i = l->count - 1; i >= 0; i--)
        relax_node(l, p, i, l->bounds[2 * l->order[i] + 2], -1, l->x + l->order[i] * p);
}

KERNEL void cycle(const Level *given, int from_zero) {
    const Level copy = *given, *l = &copy; /* whose fields can stay in registers */
    const Level *coarser = l->coarser;
    if (coarser) {
        memset(coarser->b, 0, (coarser->count + 1) * l->p * sizeof(double));
        memset(coarser->x, 0, coarser->count * l->p * sizeof(double));
    }
    WITH_WIDTH(l->p, sweep_forward(l, p, from_zero));
    if (coarser) cycle(coarser, 1);
    WITH_WIDTH(l->p, sweep_back(l, p));
}

/* `out` serves as the finest level's x. */
KERNEL void respond_jointly(Level *l, const double *rhs, const double *base, const double *origin,
                            const double *guess, double *out) {
    const idx size = l->count * l->p;
    const double *metric = l->metric;
    double *b = l->b;
    WITH_WIDTH(l->p, for (idx at = 0; at < size; at += p)
                         EACH(p, ON(b + at) = ON(metric) * ON(rhs + at) - ON(base + at)));
    EACH(size, ON(out) = ON(guess) - ON(origin));
    l->x = out;
    cycle(l, 0);
    EACH(size, ON(out) += ON(origin));
}

/* By differences, so that what one end gains the other loses exactly, however large the weight. */
KERNEL void add_laplacian(const Level *given, const double *x, double *out) {
    const Level copy = *given, *l = &copy;
    WITH_WIDTH(l->p, for (idx u = 0; u < l->count; u++) EARLIER(l, u, k) {
        idx v = l->neighbours[k];
        EACH(p, lanes flow = l->weights[k] * ON(l->metric) * (ON(x + u * p) - ON(x + v * p));
             ON(out + u * p) += flow, ON(out + v * p) -= flow);
    });
}
