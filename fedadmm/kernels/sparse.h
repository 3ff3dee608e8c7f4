/* The twin of sparse.py. */
#pragma once
#include "simd.h"

KERNEL void sparse_product(idx count, idx width, const idx *to, const idx *source,
                           const double *weights, const double *rows, double *out) {
    for (idx k = 0; k < count; k++) {
        const double *from = rows + source[k] * width, weight = weights[k];
        double *into = out + to[k] * width;
        EACH(width, ON(into) += weight * ON(from));
    }
}
