/* The twin of components.py: union-find in which a parent is never above its child. */
#pragma once
#include "simd.h"

INLINE idx find_root(idx *parent, idx u) {
    while (parent[u] != u) u = parent[u] = parent[parent[u]];
    return u;
}

INLINE void unite(idx *parent, idx u, idx v) {
    u = find_root(parent, u), v = find_root(parent, v);
    parent[u > v ? u : v] = u > v ? v : u;
}

/* `parent` enters as 0, 1, 2, ... and leaves as the labels. */
static void components(idx size, idx count, const idx *edges, idx *parent) {
    for (idx e = 0; e < count; e++) unite(parent, edges[2 * e], edges[2 * e + 1]);
    for (idx u = 0, labels = 0; u < size; u++) parent[u] = parent[u] == u ? labels++ : parent[parent[u]];
}
