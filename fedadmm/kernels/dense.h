/* The twins of dense.py. */
#pragma once
#include "simd.h"

/* out = A v for a symmetric A of shape (p, p). */
INLINE void product(const double *a, idx p, const double *v, double *restrict out) {
    if (p > 12) blend(a, p, p, v, out);
    else EACH(p, lanes sum = ON(a) * v[0];
              for (idx i = 1; i < p; i++) sum += ON(a + i * p) * v[i];
              ON(out) = sum);
}

/* Inverts in place by Gauss-Jordan elimination, which needs no pivoting if A is positive definite. */
INLINE void inverse(double *a, idx p) {
    double pivot[p];
    for (idx k = 0; k < p; k++) {
        double scale = 1 / a[k * p + k];
        EACH(p, ON(pivot) = ON(a + k * p) * scale);
        for (idx i = 0; i < p; i++) {
            double *row = a + i * p, factor = row[k];
            EACH(p, ON(row) -= factor * ON(pivot));
            row[k] = -factor * scale;
        }
        EACH(p, ON(a + k * p) = ON(pivot));
        a[k * p + k] = scale;
    }
    for (idx i = 0; i < p; i++)
        for (idx j = 0; j < i; j++) a[i * p + j] = a[j * p + i] = (a[i * p + j] + a[j * p + i]) / 2;
}

INLINE void add_diagonal(const double *a, idx p, const double *diagonal, double *out) {
    memcpy(out, a, sizeof(double) * p * p);
    for (idx j = 0; j < p; j++) out[j * p + j] += diagonal[j];
}

/* The rounds read every inverse, so a narrow one is stored as its lower triangle, row by row. */
enum { NARROW = 12 };
INLINE idx stored(idx p) { return p <= NARROW ? p * (p + 1) / 2 : p * p; }
INLINE idx row_at(idx i, idx p) { return p <= NARROW ? stored(i) : i * p; }

INLINE void pack(const double *full, idx p, double *out) {
    if (p > NARROW) memcpy(out, full, sizeof(double) * p * p);
    else for (idx i = 0; i < p; i++) memcpy(out + stored(i), full + i * p, sizeof(double) * (i + 1));
}

INLINE void stored_product(const double *a, idx p, const double *v, double *restrict out) {
    if (p > NARROW) {
        blend(a, p, p, v, out);
        return;
    }
    double sums[NARROW];
#pragma GCC unroll 12
    for (idx i = 0; i < p; i++) {
        const double *row = a + stored(i);
        sums[i] = row[i] * v[i];
#pragma GCC unroll 12
        for (idx j = 0; j < i; j++) sums[i] += row[j] * v[j], sums[j] += row[j] * v[i];
    }
#pragma GCC unroll 12
    for (idx i = 0; i < p; i++) out[i] = sums[i];
}

KERNEL void apply(idx count, idx width, const double *matrices, const double *vectors, double *out) {
    WITH_WIDTH(width, for (idx u = 0; u < count; u++)
                          product(matrices + u * p * p, p, vectors + u * p, out + u * p));
}

KERNEL void invert(idx count, idx width, const double *matrices, const double *diagonals,
                   double *out) {
    WITH_WIDTH(width, for (idx u = 0; u < count; u++) {
        add_diagonal(matrices + u * p * p, p, diagonals + u * p, out + u * p * p);
        inverse(out + u * p * p, p);
    });
}

/* As `invert`, for narrow matrices, which are stored. */
KERNEL void invert_narrow(idx count, idx width, const double *matrices, const double *diagonals,
                          double *out) {
    double full[NARROW * NARROW];
    WITH_WIDTH(width, for (idx u = 0; u < count && p <= NARROW; u++) {
        add_diagonal(matrices + u * p * p, p, diagonals + u * p, full);
        inverse(full, p);
        pack(full, p, out + u * stored(p));
    });
}

INLINE void respond_all(idx count, idx p, const double *inverses, const double *metric,
                        const double *rhs, const double *base, const double *origin, double *out) {
    double descent[p], step[p];
    for (idx u = 0; u < count; u++) {
        if (p <= NARROW) fetch(inverses + (u + AHEAD) * stored(p), stored(p));
        EACH(p, ON(descent) = ON(metric) * ON(rhs + u * p) - ON(base + u * p));
        stored_product(inverses + u * stored(p), p, descent, step);
        EACH(p, ON(out + u * p) = ON(origin + u * p) + ON(step));
    }
}

KERNEL void respond(idx count, idx width, const double *inverses, const double *metric,
                    const double *rhs, const double *base, const double *origin, double *out) {
    WITH_WIDTH(width, respond_all(count, p, inverses, metric, rhs, base, origin, out));
}

/* The pivots of LDLᵀ. `a` is room for one matrix, of which the upper triangle is used. */
KERNEL void pivots(idx count, idx p, const double *matrices, double least, double *out,
                   double *a) {
    for (idx u = 0; u < count; u++, out += p) {
        memcpy(a, matrices + u * p * p, p * p * sizeof *a);
        for (idx k = 0; k < p; k++) {
            out[k] = a[k * p + k] > least ? a[k * p + k] : least;
            for (idx i = k + 1; i < p; i++) {
                const double *from = a + k * p + i, factor = *from / out[k];
                double *into = a + i * p + i;
                EACH(p - i, ON(into) -= factor * ON(from));
            }
        }
    }
}
