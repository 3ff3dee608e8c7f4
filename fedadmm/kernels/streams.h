/* The twins of streams.py. */
#pragma once
#include "simd.h"

INLINE uint64_t mix(uint64_t key, uint64_t counter) {
    uint64_t z = key + (counter + 1) * 0x9E3779B97F4A7C15u;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return z ^ (z >> 31);
}

INLINE double uniform(uint64_t key, uint64_t counter) {
    return (double)(int64_t)(mix(key, counter) >> 11) * 0x1p-53;
}

KERNEL void draws(idx rounds, idx count, const uint64_t *keys, const idx *counters, double *out) {
    for (idx t = 0; t < rounds; t++)
        for (idx u = 0; u < count; u++) *out++ = uniform(keys[u], counters[t]);
}

/* `taken` is all zeros before and after. */
INLINE void sample(uint64_t key, idx n, idx size, uint8_t *taken, idx *picks) {
    for (idx k = 0; k < size; k++) {
        idx last = n - size + k, pick = (idx)(uniform(key, k) * (last + 1));
        picks[k] = taken[pick] ? last : pick;
        taken[picks[k]] = 1;
    }
    for (idx k = 0; k < size; k++) taken[picks[k]] = 0;
}
