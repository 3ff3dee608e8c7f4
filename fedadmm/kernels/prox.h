/* The twins of the penalties in model/penalties.

   They work on an edge's half difference h = (a - b)/2 and its prox, d = (β_uv - β_vu)/2. */
#pragma once
#include "simd.h"

enum { L2, L1, SQUARED };
enum { BATCH = 16 }; /* edges worked on at a time, so that their roots and divisions overlap */

typedef struct {
    idx count, p;
    const idx *ends;
    double *state;
    double *kept; /* under the group lasso, per edge: d/h if the metric is even, otherwise ‖d‖ */
    const uint8_t *proximal;
    const double *rho, *weights, *metric, *stiffness;
    const double *mask; /* 1 in the columns under φ, and 0 in the others */
    double *slack; /* 1 / metric */
    double lam;
    int code; /* of the penalty */
    const double *joined; /* under l1, a factor on the weight of each edge and column; or NULL */
    int outsiders, even; /* whether a column is outside φ; whether those inside have one slack */
    double even_slack;
} Edges;

/* Takes note of the metric, which may have changed since the last call. */
INLINE Edges prepared(const Edges *given) {
    Edges g = *given;
    g.outsiders = 0, g.even = 1, g.even_slack = 0;
    for (idx j = 0; j < g.p; j++) {
        g.slack[j] = 1 / g.metric[j];
        g.outsiders |= !g.mask[j];
        if (!g.mask[j] || g.lam == 0) continue;
        g.even &= g.even_slack == 0 || g.even_slack == g.slack[j];
        g.even_slack = g.slack[j];
    }
    if (g.p == 1 && g.code == L2) g.code = L1;
    return g;
}

#define HALF_DIFFERENCE(g, e) \
    ((ON((g)->state + 2 * (e) * p) - ON((g)->state + (2 * (e) + 1) * p)) / 2)

/* Under unequal thresholds t·slack_j, ‖d‖ is the r that solves Σ (h_j / (r + t·slack_j))² = 1.
   One over the root of that sum is concave in r, so Newton's method on it is safe from any start.
   Takes one step from the last r on each of the edges `apart`, and keeps those that need another. */
INLINE idx improve_lengths(const Edges *g, idx p, idx *apart, idx count) {
    double sums[BATCH], steps[BATCH];
    idx left = 0;
    for (idx k = 0; k < count; k++) {
        idx e = apart[k];
        double t = g->lam * g->weights[e] / g->rho[e], r = g->kept[e];
        Sum terms = {0}, slopes = {0};
        EACH(p, lanes reciprocal = 1 / (r + t * ON(g->slack)), term = HALF_DIFFERENCE(g, e) * reciprocal;
             term *= term * ON(g->mask);
             ADD(terms, term), ADD(slopes, term * reciprocal));
        sums[k] = SUMMED(terms), steps[k] = SUMMED(slopes);
    }
#pragma omp simd
    for (idx k = 0; k < count; k++) steps[k] = sums[k] * (sqrt(sums[k]) - 1) / steps[k];
    for (idx k = 0; k < count; k++) {
        idx e = apart[left] = apart[k];
        double r = g->kept[e] + steps[k];
        g->kept[e] = r > 0 ? r : 0;
        left += fabs(sums[k] - 1) > 1e-8; /* the step has squared that error */
    }
    return left;
}

/* Brings `kept` up to date for at most BATCH edges. */
INLINE void measure(const Edges *g, idx p, idx from, idx to) {
    if (g->code != L2) return;
    idx apart[BATCH], count = 0;
    double squares[BATCH];
    for (idx e = from; e < to; e++) {
        Sum sum = {0};
        EACH(p, lanes h = HALF_DIFFERENCE(g, e);
             if (!g->even) h *= ON(g->metric);
             if (g->outsiders) h *= ON(g->mask);
             ADD(sum, h * h));
        squares[e - from] = SUMMED(sum);
    }
    if (g->even) {
#pragma omp simd
        for (idx e = from; e < to; e++) {
            double keep = 1 - g->lam * g->weights[e] * g->even_slack / (g->rho[e] * sqrt(squares[e - from]));
            g->kept[e] = keep > 0 ? keep : 0;
        }
        return;
    }
    for (idx e = from; e < to; e++) {
        double t = g->lam * g->weights[e] / g->rho[e];
        int unfused = squares[e - from] > t * t;
        g->kept[e] = unfused ? g->kept[e] : 0;
        apart[count] = e, count += unfused;
    }
    for (int step = 0; count && step < 60; step++) count = improve_lengths(g, p, apart, count);
}

/* h and d of an edge that has been measured. */
INLINE void shrink(const Edges *g, idx p, idx e, double *restrict h, double *restrict d) {
    const double *slack = g->slack;
    double reach = g->weights[e] / g->rho[e], t = g->lam * reach;
    if (p > 1 && g->code == L2) {
        double kept = g->kept[e];
        if (g->even) EACH(p, ON(h) = HALF_DIFFERENCE(g, e); ON(d) = kept * ON(h));
        else EACH(p, ON(h) = HALF_DIFFERENCE(g, e); ON(d) = kept * ON(h) / (kept + t * ON(slack)));
    } else if (g->code == SQUARED) {
        EACH(p, ON(h) = HALF_DIFFERENCE(g, e); ON(d) = ON(h) / (1 + 2 * t * ON(slack)));
    } else {
        EACH(p, ON(h) = HALF_DIFFERENCE(g, e));
        for (idx j = 0; j < p; j++) {
            double bound = t * slack[j] * (g->joined ? g->joined[e * p + j] : 1);
            double clipped = h[j] > bound ? bound : h[j];
            d[j] = h[j] - (clipped < -bound ? -bound : clipped);
        }
    }
    if (g->outsiders)
        EACH(p, lanes sprung = ON(h) / (1 + 2 * g->weights[e] / g->rho[e] * ON(g->stiffness) * ON(slack));
             ON(d) = ON(g->mask) * ON(d) + (1 - ON(g->mask)) * sprung);
}
