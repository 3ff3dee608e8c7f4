/* The twin of cox.py. */
#pragma once
#include "risk.h"

enum { SPAN = 256 };

INLINE void add_square(const double *v, double factor, idx p, double *h) {
    for (idx r = 0; r < p; r++) EACH(r + 1, ON(h + r * p) += factor * v[r] * ON(v));
}

/* Sums over one device's n rows from `begin`, with the Hessian's lower triangle if `h` is given. */
INLINE double partial_likelihood(const Sample *s, const double *event, idx begin, idx n,
                                 const double *theta, double *gradient, double *h) {
    idx p = s->p;
    SCRATCH(room, 5 * n + 3 * p);
    const double *x = s->x + begin * p, *time = s->y + begin;
    double *eta = room, *level = eta + n, *hazard = level + n, *jump = hazard + n, *spared = jump + n;
    double *all = spared + n, *tied = all + p, *mean = tied + p;
    double top = -INFINITY, value = 0, total = 0, cumulative = 0;
    event += begin;
    dots(x, n, p, theta, eta);
    for (idx i = 0; i < n; i++) {
        eta[i] += s->offset ? s->offset[begin + i] : 0;
        if (eta[i] > top + SPAN / 2) top = SPAN * rint(eta[i] / SPAN);
        level[i] = top;
    }
    for (idx i = n - 2; i >= 0; i--) level[i] = time[i] == time[i + 1] ? level[i + 1] : level[i];
#pragma omp simd
    for (idx i = 0; i < n; i++) hazard[i] = exp_inline(eta[i] - level[i]);
    memset(jump, 0, sizeof(double) * (2 * n + p));
    for (idx first = 0, end = 0; first < n; first = end) {
        double ties = 0, weight = 0, ending = 0, spare = 0;
        if (first && level[first] > level[first - 1]) {
            double factor = exp(level[first - 1] - level[first]);
            total *= factor;
            EACH(p, ON(all) *= factor);
        }
        if (h) memset(tied, 0, sizeof(double) * p);
        do {
            double w = weight_of(s, begin + end), own = hazard[end] *= w, died = event[end];
            total += own, ties += died, weight += died * w, ending += died * own;
            value -= died * w * (eta[end] - level[end]);
            if (h) EACH(p, ON(all) += own * ON(x + end * p); ON(tied) += died * own * ON(x + end * p));
        } while (++end < n && time[end] == time[first]);
        for (idx l = 0; l < ties; l++) {
            double left_out = l / ties, sum = total - left_out * ending, share = weight / ties;
            value += share * log(sum);
            jump[end - 1] += share / sum, spare += left_out * share / sum;
            if (!h) continue;
            EACH(p, ON(mean) = (ON(all) - left_out * ON(tied)) / sum);
            add_square(mean, -share, p, h);
        }
        for (idx i = first; i < end; i++) spared[i] = event[i] * spare;
    }
    for (idx i = n - 1; i >= 0; i--) {
        if (i + 1 < n && level[i] < level[i + 1]) cumulative *= exp(level[i] - level[i + 1]);
        double expected = hazard[i] * ((cumulative += jump[i]) - spared[i]);
        eta[i] = expected - event[i] * weight_of(s, begin + i);
        if (h) add_square(x + i * p, expected, p, h);
    }
    blend(x, n, p, eta, gradient);
    return value;
}

/* The outputs enter as zeros; `hessians` may be NULL. */
KERNEL void partial_likelihoods(const Sample *s, const double *event, idx count, const idx *devices,
                                const double *theta, double *values, double *gradients,
                                double *hessians) {
    idx p = s->p;
    for (idx k = 0; k < count; k++) {
        idx begin = s->starts[devices[k]], n = s->starts[devices[k] + 1] - begin;
        double *g = gradients + k * p, *h = hessians ? hessians + k * p * p : NULL;
        if (!n) continue;
        values[k] = partial_likelihood(s, event, begin, n, theta + k * p, g, h) / n;
        for (idx i = 0; i < p; i++) {
            g[i] /= n;
            for (idx j = 0; h && j <= i; j++) h[j * p + i] = h[i * p + j] /= n;
        }
    }
}
