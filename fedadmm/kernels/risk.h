/* The twins of risk.py, and of the losses in model/losses. */
#pragma once
#include "simd.h"
#include "streams.h"

enum { LINEAR, LOGISTIC, POISSON, HUBER, NEGBIN, CHECK, ROUNDED_CHECK };
enum { CHUNK = 64 }; /* rows worked on at a time, so that they stay in the first-level cache */

typedef struct {
    idx p;
    const idx *starts;
    const double *x, *y, *offset, *weight; /* the last two may be NULL */
    int loss;
    double delta, tau; /* the loss's `constants` */
} Sample;

INLINE double weight_of(const Sample *s, idx row) { return s->weight ? s->weight[row] : 1; }

static idx most_rows(const Sample *s, idx count) {
    idx most = 0;
    for (idx u = 0; u < count; u++)
        if (s->starts[u + 1] - s->starts[u] > most) most = s->starts[u + 1] - s->starts[u];
    return most;
}

INLINE double from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, 8);
    return value;
}

/* exp and log1p without calls or branches, so that loops over rows vectorize. */
INLINE double exp_inline(double x) {
    double clipped = x < -708 ? -708 : x > 709 ? 709 : x;
    double shifted = clipped * M_LOG2E + 0x1.8p52, k = shifted - 0x1.8p52;
    double r = (clipped - k * 0x1.62e42feep-1) - k * 0x1.a39ef35793c76p-33, sum = 1 / 6227020800.;
    static const double taylor[] = {1 / 479001600., 1 / 39916800., 1 / 3628800., 1 / 362880.,
        1 / 40320., 1 / 5040., 1 / 720., 1 / 120., 1 / 24., 1 / 6., 1 / 2., 1, 1};
#pragma GCC unroll 13
    for (int i = 0; i < 13; i++) sum = sum * r + taylor[i];
    uint64_t bits;
    memcpy(&bits, &shifted, 8);
    double value = sum * from_bits((bits + 1023) << 52);
    return x > 709 ? INFINITY : value;
}

/* For x in [0, 1]: log(1 + x) = 2 atanh(x / (2 + x)), with 1 + x halved if it is above √2. */
INLINE double log1p_inline(double x) {
    double halved = x > M_SQRT2 - 1 ? 1 : 0, t = (x - halved) / (2 + x + halved), sum = 0;
#pragma GCC unroll 11
    for (int odd = 21; odd > 0; odd -= 2) sum = sum * (t * t) + 1. / odd;
    return 2 * t * sum + halved * M_LN2;
}

/* The loss and its first two derivatives in η, for n rows. */
INLINE void loss_terms(const Sample *s, idx n, const double *restrict eta, const double *restrict y,
                       double *restrict value, double *restrict slope, double *restrict curve) {
    double delta = s->delta;
    switch (s->loss) {
    case LINEAR:
        for (idx i = 0; i < n; i++) {
            slope[i] = eta[i] - y[i];
            value[i] = slope[i] * slope[i] / 2;
            curve[i] = 1;
        }
        break;
    case LOGISTIC:
#pragma omp simd
        for (idx i = 0; i < n; i++) {
            double e = exp_inline(-fabs(eta[i])), large = 1 / (1 + e), small = e * large;
            double excess = (eta[i] > 0 ? 1 : 0) - y[i];
            value[i] = log1p_inline(e) + excess * eta[i];
            slope[i] = excess + (eta[i] > 0 ? -small : small);
            curve[i] = small * large;
        }
        break;
    case POISSON:
#pragma omp simd
        for (idx i = 0; i < n; i++) {
            curve[i] = exp_inline(eta[i]);
            slope[i] = curve[i] - y[i];
            value[i] = curve[i] - y[i] * eta[i];
        }
        break;
    case NEGBIN: { /* delta is the dispersion */
        double shift = log(delta), size = 1 / delta;
#pragma omp simd
        for (idx i = 0; i < n; i++) {
            double t = eta[i] + shift, e = exp_inline(-fabs(t)), large = 1 / (1 + e);
            double small = e * large, trials = y[i] + size;
            value[i] = trials * log1p_inline(e) + (t > 0 ? size * t + y[i] * shift : -y[i] * eta[i]);
            slope[i] = t > 0 ? size * large - y[i] * small : size * small - y[i] * large;
            curve[i] = trials * small * large;
        }
        break;
    }
    case CHECK: /* its curvature is only a stand-in, and is not compiled */
        for (idx i = 0; i < n; i++) {
            slope[i] = (eta[i] > y[i] ? 1 : 0) - s->tau;
            value[i] = slope[i] * (eta[i] - y[i]);
            curve[i] = 0;
        }
        break;
    case ROUNDED_CHECK:
#pragma omp simd
        for (idx i = 0; i < n; i++) {
            double r = eta[i] - y[i], root = sqrt(r * r + delta * delta), inverse = 1 / root;
            value[i] = root / 2 + (0.5 - s->tau) * r;
            slope[i] = r * inverse / 2 + 0.5 - s->tau;
            curve[i] = delta * inverse * delta * inverse * inverse / 2;
        }
        break;
    default:
        for (idx i = 0; i < n; i++) {
            double r = eta[i] - y[i];
            slope[i] = r < -delta ? -delta : r > delta ? delta : r;
            value[i] = slope[i] * (r - slope[i] / 2);
            curve[i] = fabs(r) <= delta ? 1 : 0;
        }
    }
}

/* The weighted terms of rows first .. first + n at θ. */
INLINE void row_terms(const Sample *s, idx first, idx n, const double *theta, double *value,
                      double *slope, double *curve) {
    double eta[CHUNK];
    dots(s->x + first * s->p, n, s->p, theta, eta);
    if (s->offset)
        for (idx i = 0; i < n; i++) eta[i] += s->offset[first + i];
    loss_terms(s, n, eta, s->y + first, value, slope, curve);
    if (s->weight)
        for (idx i = 0; i < n; i++) {
            double w = s->weight[first + i];
            value[i] *= w, slope[i] *= w, curve[i] *= w;
        }
}

/* The outputs enter as zeros. */
KERNEL void gradients(const Sample *s, idx count, const idx *devices, const double *theta,
                      double *values, double *out) {
    idx p = s->p;
    SCRATCH(part, p);
    double value[CHUNK], slope[CHUNK], curve[CHUNK];
    for (idx k = 0; k < count; k++) {
        idx begin = s->starts[devices[k]], end = s->starts[devices[k] + 1];
        for (idx first = begin; first < end; first += CHUNK) {
            idx n = smaller(CHUNK, end - first);
            double share = 1. / (end - begin), sum = 0;
            row_terms(s, first, n, theta + k * p, value, slope, curve);
            blend(s->x + first * p, n, p, slope, part);
            for (idx j = 0; j < p; j++) out[k * p + j] += share * part[j];
#pragma omp simd reduction(+ : sum)
            for (idx i = 0; i < n; i++) sum += value[i];
            values[k] += share * sum;
        }
    }
}

/* Adds AᵀB to the lower triangle of `sum`, in tiles of 4 by 8. All have `wide` columns. */
INLINE void add_products(const double *a, const double *b, idx n, idx p, idx wide, double *sum) {
    for (idx r = 0; r < p; r += 4)
        for (idx c = 0; c <= r; c += 8) {
            v4 tile[4][2] = {{{0}}};
            for (idx i = 0; i < n; i++)
                for (int k = 0; k < 4; k++) {
                    tile[k][0] += AT(b + i * wide + c) * a[i * wide + r + k];
                    tile[k][1] += AT(b + i * wide + c + 4) * a[i * wide + r + k];
                }
            for (int k = 0; k < 4; k++) {
                AT(sum + (r + k) * wide + c) += tile[k][0];
                AT(sum + (r + k) * wide + c + 4) += tile[k][1];
            }
        }
}

KERNEL void hessians(const Sample *s, idx count, const idx *devices, const double *theta, double *out) {
    idx p = s->p, wide = (p + 7) / 8 * 8;
    double value[CHUNK], slope[CHUNK], curve[CHUNK];
    ZEROS(double, plain, CHUNK * wide); ZEROS(double, scaled, CHUNK * wide); ZEROS(double, sum, wide * wide);
    for (idx k = 0; k < count; k++) {
        idx begin = s->starts[devices[k]], end = s->starts[devices[k] + 1];
        memset(sum, 0, sizeof(double) * p * wide);
        for (idx first = begin; first < end; first += CHUNK) {
            idx n = smaller(CHUNK, end - first);
            row_terms(s, first, n, theta + k * p, value, slope, curve);
            for (idx i = 0; i < n; i++) {
                const double *row = s->x + (first + i) * p;
#pragma omp simd
                for (idx j = 0; j < p; j++) {
                    plain[i * wide + j] = row[j];
                    scaled[i * wide + j] = row[j] * curve[i];
                }
            }
            add_products(scaled, plain, n, p, wide, sum);
        }
        double *h = out + k * p * p, share = end > begin ? 1. / (end - begin) : 0;
        for (idx i = 0; i < p; i++)
            for (idx j = 0; j <= i; j++) h[i * p + j] = h[j * p + i] = share * sum[i * wide + j];
    }
}

/* The outputs enter as zeros, which devices without rows keep. */
KERNEL void ranges(idx count, idx p, const idx *starts, const double *restrict x,
                   double *restrict low, double *restrict high) {
    for (idx u = 0; u < count; u++, low += p, high += p)
        for (idx i = starts[u]; i < starts[u + 1]; i++) {
            const double *row = x + i * p;
            if (i == starts[u]) EACH(p, ON(low) = ON(high) = ON(row));
#pragma omp simd
            for (idx j = 0; j < p; j++)
                low[j] = row[j] < low[j] ? row[j] : low[j], high[j] = row[j] > high[j] ? row[j] : high[j];
        }
}

KERNEL void leverages(idx count, idx p, const idx *starts, const double *x, const double *matrices,
                      double *out) {
    SCRATCH(part, p);
    for (idx u = 0; u < count; u++)
        for (idx i = starts[u]; i < starts[u + 1]; i++) {
            blend(matrices + u * p * p, p, p, x + i * p, part);
            dots(part, 1, p, x + i * p, out + i);
        }
}

KERNEL void slopes(const Sample *s, idx n, const double *eta, const double *y, double *slope) {
    double value[CHUNK], curve[CHUNK];
    loss_terms(s, n, eta, y, value, slope, curve);
}

/* Adds device u's minibatch gradient to `out`, and is unrolled if p is small. `picks` has room for a
   batch, and `taken` a zero for each row. */
INLINE void add_minibatch(const Sample *s, idx p, idx u, const double *theta, uint64_t key, idx batch,
                          double *table, double *restrict out, idx *picks, uint8_t *taken) {
    idx begin = s->starts[u], rows = s->starts[u + 1] - begin, size = smaller(batch, rows);
    double eta[CHUNK], y[CHUNK], slope[CHUNK], share = 1. / size;
    if (size < rows) sample(key, rows, size, taken, picks);
    else for (idx i = 0; i < size; i++) picks[i] = i;
    for (idx first = 0; first < size; first += CHUNK) {
        idx n = smaller(CHUNK, size - first);
        for (idx i = 0; i < n; i++) {
            idx row = begin + picks[first + i];
            Sum sum = {0};
            EACH(p, ADD(sum, ON(s->x + row * p) * ON(theta)));
            eta[i] = SUMMED(sum) + (s->offset ? s->offset[row] : 0), y[i] = s->y[row];
        }
        slopes(s, n, eta, y, slope);
        for (idx i = 0; i < n; i++) {
            idx row = begin + picks[first + i];
            double weight = weight_of(s, row);
            if (table && s->loss == CHECK) { /* a step of delta on the row's dual variable */
                double moved = table[row] / weight + s->delta * (eta[i] - y[i]);
                slope[i] = fmin(fmax(moved, -s->tau), 1 - s->tau);
            }
            double fresh = slope[i] * weight, factor = share * (table ? fresh - table[row] : fresh);
            if (table) table[row] = fresh;
            EACH(p, ON(out) += factor * ON(s->x + row * p));
        }
    }
}

/* `out` enters as zeros. */
KERNEL void batch_gradients(const Sample *s, idx count, const double *theta, const uint64_t *keys,
                            idx round, idx batch, const uint8_t *present, double *table,
                            double *out) {
    ZEROS(idx, picks, smaller(batch, s->starts[count])); ZEROS(uint8_t, taken, most_rows(s, count));
    for (idx u = 0, p = s->p; u < count; u++)
        if (present[u])
            add_minibatch(s, p, u, theta + u * p, mix(keys[u], round), batch, table, out + u * p,
                          picks, taken);
}
