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

/* n steps of Gauss-Jordan elimination, from the column `first` on. The other rows take all n in one
   pass, and clear those columns before it, since a narrow store holds up a wide load. */
INLINE void eliminate(double *a, idx p, idx first, const int n) {
    double ahead[4][4], factors[4];
    SCRATCH(pivots, n * p);
    for (int m = 0; m < n; m++) {
        double *own = a + (first + m) * p, scale = 1 / own[first + m];
        own[first + m] = 1;
        EACH(p, ON(pivots + m * p) = ON(own) *= scale);
        for (int i = 0; i < n; i++) {
            double *row = a + (first + i) * p, factor = row[first + m];
            if (i == m) continue;
            row[first + m] = 0;
            EACH(p, ON(row) -= factor * ON(pivots + m * p));
        }
        for (int i = m + 1; i < n; i++)
            ahead[m][i] = pivots[m * p + first + i], pivots[m * p + first + i] = 0;
    }
    for (double *row = a; row < a + p * p; row += p) {
        if (row >= a + first * p && row < a + (first + n) * p) continue;
        for (int i = 0; i < n; i++) {
            factors[i] = row[first + i];
            for (int m = 0; m < i; m++) factors[i] -= factors[m] * ahead[m][i];
        }
        EACH(n, ON(row + first) = (lanes){0});
        EACH(p, lanes sum = ON(row);
             for (int m = 0; m < n; m++) sum -= factors[m] * ON(pivots + m * p);
             ON(row) = sum);
    }
}

/* The same on the lower triangle alone, which is the sweep operator. It is meant to be unrolled. */
INLINE void invert_small(double *a, idx p) {
    double t[NARROW][NARROW], column[NARROW];
    UNROLLED(i, p) UNROLLED(j, i + 1) t[i][j] = a[i * p + j];
    UNROLLED(k, p) {
        double scale = 1 / t[k][k];
        UNROLLED(i, p) column[i] = i < k ? t[k][i] : t[i][k];
        UNROLLED(i, p) UNROLLED(j, i + 1)
            t[i][j] = j == k ? (i == k ? -scale : column[i] * scale)
                    : i == k ? column[j] * scale : t[i][j] - column[i] * scale * column[j];
    }
    UNROLLED(i, p) UNROLLED(j, i + 1) a[i * p + j] = a[j * p + i] = -t[i][j];
}

INLINE void invert_large(double *a, idx p) {
    for (idx i = 0; i < p; i++)
        for (idx j = 0; j < i; j++) a[j * p + i] = a[i * p + j];
    for (idx k = 0; k + 4 <= p; k += 4) eliminate(a, p, k, 4);
    for (idx k = p & ~(idx)3; k < p; k++) eliminate(a, p, k, 1);
    for (idx i = 0; i < p; i++)
        for (idx j = 0; j < i; j++) a[i * p + j] = a[j * p + i] = (a[i * p + j] + a[j * p + i]) / 2;
}

/* Inverts in place, given the lower triangle. A positive definite matrix needs no pivoting. */
KERNEL void inverse(double *a, idx width) {
    WITH_WIDTH(width, if (__builtin_constant_p(p) && p <= NARROW) invert_small(a, p);
                      else invert_large(a, p));
}

INLINE void add_diagonal(const double *a, idx p, const double *diagonal, double *out) {
    memcpy(out, a, sizeof(double) * p * p);
    for (idx j = 0; j < p; j++) out[j * p + j] += diagonal[j];
}

/* The rounds read every inverse, so a narrow one is stored as its lower triangle, row by row. */
INLINE idx stored(idx p) { return p <= NARROW ? p * (p + 1) / 2 : p * p; }
INLINE idx row_at(idx i, idx p) { return p <= NARROW ? stored(i) : i * p; }

INLINE void pack(const double *full, idx p, double *restrict out) {
    if (p > NARROW) memcpy(out, full, sizeof(double) * p * p);
    else UNROLLED(i, p) UNROLLED(j, i + 1) out[stored(i) + j] = full[i * p + j];
}

/* Fills in the lower triangle alone, which is all that `inverse` reads. */
INLINE void unpack(const double *a, idx p, double *restrict full) {
    if (p > NARROW) memcpy(full, a, sizeof(double) * p * p);
    else UNROLLED(i, p) UNROLLED(j, i + 1) full[i * p + j] = a[stored(i) + j];
}

INLINE void stored_product(const double *a, idx p, const double *v, double *restrict out) {
    if (p > NARROW) {
        blend(a, p, p, v, out);
        return;
    }
    double sums[NARROW];
    UNROLLED(i, p) {
        const double *row = a + stored(i);
        sums[i] = row[i] * v[i];
        UNROLLED(j, i) sums[i] += row[j] * v[j], sums[j] += row[j] * v[i];
    }
    UNROLLED(i, p) out[i] = sums[i];
}

KERNEL void apply(idx count, idx width, const double *matrices, const double *vectors, double *out) {
    WITH_WIDTH(width, for (idx u = 0; u < count; u++)
                          product(matrices + u * p * p, p, vectors + u * p, out + u * p));
}

/* Inverses are written in full, or as they are `stored` if they are narrow and to be `packed`. */
KERNEL void invert(idx count, idx width, const double *matrices, const double *diagonals, int packed,
                   double *out) {
    double narrow[NARROW * NARROW];
    WITH_WIDTH(width, for (idx u = 0; u < count; u++) {
        double *full = packed && p <= NARROW ? narrow : out + u * p * p;
        add_diagonal(matrices + u * p * p, p, diagonals + u * p, full);
        inverse(full, p);
        if (packed && p <= NARROW) pack(full, p, out + u * stored(p));
    });
}

INLINE void respond_all(idx count, idx p, const double *inverses, const double *metric,
                        const double *rhs, const double *base, const double *origin, double *out) {
    SCRATCH(descent, p); SCRATCH(step, p);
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

/* The pivots of LDLᵀ, from the upper triangles. */
KERNEL void pivots(idx count, idx p, const double *matrices, double least, double *out) {
    SCRATCH(a, p * p);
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
