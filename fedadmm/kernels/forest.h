/* The twin of forest.py. */
#pragma once
#include "simd.h"

/* `link` and `depth` enter as -1. */
static void grow_forest(idx count, idx edges, const idx *ends, idx *order, idx *link, idx *depth) {
    enum { PLACED = -2 };
    ZEROS(idx, first, count); ZEROS(idx, next, 2 * edges);
    idx taken = 0, seen = 0;
    memset(first, -1, count * sizeof *first);
    for (idx k = 2 * edges - 1; k >= 0; k--) next[k] = first[ends[k]], first[ends[k]] = k;
    for (idx root = 0; root < count; root++) {
        if (depth[root] >= 0) continue;
        for (depth[order[seen++] = root] = 0; taken < seen; taken++)
            for (idx u = order[taken], k = first[u]; k >= 0; k = next[k]) {
                idx v = ends[k ^ 1];
                if (depth[v] < 0) depth[v] = depth[u] + 1, link[v] = k / 2, order[seen++] = v;
            }
    }
    /* Reorder by number, as far as parents allow. */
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
