/* The twins of forest.py. */
#pragma once
#include "dense.h"

typedef struct {
    idx count, p;
    const idx *order, *parent; /* parents come before their children; a root's is -1 */
    const double *weight, *metric;
} Forest;

/* `link` and `depth` enter as -1. `room` holds count + 2·edges numbers, also -1. */
static void grow(idx count, idx edges, const idx *ends, idx *order, idx *link, idx *depth, idx *room) {
    enum { PLACED = -2 };
    idx *first = room, *next = room + count, taken = 0, seen = 0;
    for (idx k = 2 * edges - 1; k >= 0; k--) next[k] = first[ends[k]], first[ends[k]] = k;
    for (idx root = 0; root < count; root++) {
        if (depth[root] >= 0) continue;
        for (depth[order[seen++] = root] = 0; taken < seen; taken++)
            for (idx u = order[taken], k = first[u]; k >= 0; k = next[k]) {
                idx v = ends[k ^ 1];
                if (depth[v] < 0) depth[v] = depth[u] + 1, link[v] = k / 2, order[seen++] = v;
            }
    }
    /* Reorder by number as far as parents allow, so that the solves walk straight through memory. */
    for (idx u = 0, placed = 0; u < count; u++) {
        idx start = placed;
        for (idx v = u; first[v] != PLACED; v = ends[2 * link[v]] + ends[2 * link[v] + 1] - v) {
            first[order[placed++] = v] = PLACED;
            if (link[v] < 0) break;
        }
        for (idx i = start, k = placed - 1; i < k; i++, k--) {
            idx swapped = order[i];
            order[i] = order[k], order[k] = swapped;
        }
    }
}

/* Eliminates children into their parents, which fills nothing in, and stores the inverses of what
   is left. Until its turn, a device's place in `out` gathers what its children take from it.
   `out` enters as zeros, and `full` is room for one matrix. */
INLINE void eliminate_all(const Forest *f, idx p, const double *matrices, const double *diagonals,
                          double *out, double *full) {
    for (idx k = f->count - 1; k >= 0; k--) {
        idx u = f->order[k];
        double *own = out + u * stored(p), *above = out + f->parent[u] * stored(p);
        if (k >= AHEAD && p <= NARROW) fetch(matrices + f->order[k - AHEAD] * p * p, p * p);
        add_diagonal(matrices + u * p * p, p, diagonals + u * p, full);
        for (idx i = 0; i < p; i++)
            for (idx j = 0; j <= i; j++) full[j * p + i] = full[i * p + j] -= own[row_at(i, p) + j];
        inverse(full, p);
        pack(full, p, own);
        for (idx i = 0; i < p && f->parent[u] >= 0; i++) {
            double scale = f->weight[u] * f->weight[u] * f->metric[i];
            EACH(i + 1, ON(above + row_at(i, p)) += scale * ON(f->metric) * ON(full + i * p));
        }
    }
}

KERNEL void eliminate(const Forest *f, const double *matrices, const double *diagonals, double *out,
                      double *full) {
    WITH_WIDTH(f->p, eliminate_all(f, p, matrices, diagonals, out, full));
}

INLINE void fetch_device(const double *inverses, const double *x, idx p, idx u) {
    if (4 < p && p <= NARROW) fetch(inverses + u * stored(p), stored(p)), fetch(x + u * p, p);
}

/* From the leaves to the roots, and back. */
INLINE void substitute_all(const Forest *f, idx p, const double *inverses, const double *rhs,
                           const double *base, double *x) {
    double z[p];
    for (idx u = 0; u < f->count; u++)
        EACH(p, ON(x + u * p) = ON(f->metric) * ON(rhs + u * p) - ON(base + u * p));
    for (idx k = f->count - 1; k >= 0; k--) {
        idx u = f->order[k], v = f->parent[u];
        if (v < 0) continue;
        if (k >= AHEAD) fetch_device(inverses, x, p, f->order[k - AHEAD]);
        stored_product(inverses + u * stored(p), p, x + u * p, z);
        EACH(p, ON(x + v * p) += f->weight[u] * ON(f->metric) * ON(z));
    }
    for (idx k = 0; k < f->count; k++) {
        idx u = f->order[k], v = f->parent[u] < 0 ? u : f->parent[u];
        if (k + AHEAD < f->count) fetch_device(inverses, x, p, f->order[k + AHEAD]);
        EACH(p, ON(z) = ON(x + u * p) + f->weight[u] * ON(f->metric) * ON(x + v * p));
        stored_product(inverses + u * stored(p), p, z, x + u * p);
    }
}

KERNEL void substitute(const Forest *f, const double *inverses, const double *rhs,
                       const double *base, const double *origin, double *out) {
    WITH_WIDTH(f->p, substitute_all(f, p, inverses, rhs, base, out));
    EACH(f->count * f->p, ON(out) += ON(origin));
}

/* Subtracts from `out` what each device's neighbours in the forest contribute. */
KERNEL void couple(const Forest *f, const double *theta, double *out) {
    for (idx u = 0, p = f->p; u < f->count; u++) {
        idx v = f->parent[u];
        if (v >= 0) EACH(p, lanes tie = f->weight[u] * ON(f->metric);
                         ON(out + u * p) -= tie * ON(theta + v * p);
                         ON(out + v * p) -= tie * ON(theta + u * p));
    }
}
