/* The twins of edges.py. */
#pragma once
#include "prox.h"

INLINE void dual_step(const Edges *g, idx p, idx e, const double *theta, double relax,
                 double *restrict h, double *restrict d) {
    double *a = g->state + 2 * e * p, *b = a + p;
    idx u = g->ends[2 * e], v = g->ends[2 * e + 1];
    if (p > 4) fetch(a + 4 * BATCH * p, 2 * p);
    shrink(g, p, e, h, d);
    /* a - β_uv = h - d = β_vu - b */
    EACH(p, ON(a) += relax * (ON(theta + u * p) - ON(a) + (ON(h) - ON(d)));
         if (v >= 0) ON(b) += relax * (ON(theta + v * p) - ON(b) - (ON(h) - ON(d))));
}

INLINE void edge_step(const Edges *g, idx p, idx e, double *rhs, double *restrict h,
                 double *restrict d) {
    const double *a = g->state + 2 * e * p, *b = a + p;
    idx u = g->ends[2 * e], v = g->ends[2 * e + 1];
    double rho = g->rho[e], proximal = g->proximal[e] * rho / 2;
    shrink(g, p, e, h, d);
    EACH(p, lanes middle = proximal * (ON(a) + ON(b)), apart = rho * (2 * ON(d) - ON(h));
         ON(rhs + u * p) += middle + apart;
         if (v >= 0) ON(rhs + v * p) += middle - apart);
}

INLINE void sweep_range(const Edges *g, idx p, idx first, idx last, const double *theta,
                        double relax, const uint8_t *live, double *rhs, int measured) {
    SCRATCH(h, p); SCRATCH(d, p);
    for (idx from = first; from < last; from += BATCH) {
        idx to = smaller(from + BATCH, last);
        for (int summing = !theta; summing <= !!rhs; summing++) {
            if (summing || !measured) measure(g, p, from, to);
            if (summing)
                for (idx e = from; e < to; e++) edge_step(g, p, e, rhs, h, d);
            else
                for (idx e = from; e < to; e++)
                    if (!live || live[e]) dual_step(g, p, e, theta, relax, h, d);
        }
    }
}

KERNEL void sweep(const Edges *given, idx first, idx last, const double *theta, double relax,
                  const uint8_t *live, double *rhs, int measured) {
    Edges g = prepared(given);
    /* The same call twice, so that the usual case is compiled without the tests for the others. */
    if (g.code == L2 && g.even && !g.outsiders && !live)
        WITH_WIDTH(g.p, sweep_range(&g, p, first, last, theta, relax, live, rhs, measured))
    else WITH_WIDTH(g.p, sweep_range(&g, p, first, last, theta, relax, live, rhs, measured));
}

/* For the kernels that run once in many rounds: the statements see g, p, and each edge's e, h and d. */
#define FOR_EVERY_EDGE(given, ...)                                          \
    const Edges copy = prepared(given), *g = &copy;                         \
    WITH_WIDTH_TO_6(g->p, SCRATCH(h, p); SCRATCH(d, p);                     \
        for (idx e = 0; e < g->count; e++) {                                \
            if (e % BATCH == 0) measure(g, p, e, smaller(e + BATCH, g->count)); \
            shrink(g, p, e, h, d);                                          \
            __VA_ARGS__;                                                    \
        })

/* The arrays per device enter as zeros. */
KERNEL void residuals(const Edges *given, const double *theta, const double *norm, double *differences,
                      double *dual_sum, double *primal_residual, double *dual_size) {
    FOR_EVERY_EDGE(given, {
        const double *a = g->state + 2 * e * p, *b = a + p;
        for (int side = 0; side < 2 && g->ends[2 * e + side] >= 0; side++) {
            Sum primal = {0};
            idx u = g->ends[2 * e + side];
            EACH(p, lanes step = (1. - 2 * side) * (ON(d) - ON(h));
                 lanes gap = ON(theta + u * p) - ON(a + side * p) - step;
                 lanes alpha = g->rho[e] * ON(g->metric) * step;
                 ON(dual_sum + u * p) += alpha, ON(dual_size + u * p) += MAGNITUDE(alpha);
                 ADD(primal, ON(norm) * (gap * gap - 1e-30 * (ON(a) * ON(a) + ON(b) * ON(b)))));
            primal_residual[u] = SUMMED(primal) < primal_residual[u] ? primal_residual[u] : SUMMED(primal);
        }
        EACH(p, ON(differences + e * p) = 2 * ON(d));
    })
}

/* `by_column` enters as zeros. */
KERNEL void update_variables(const Edges *given, double *variables, double *by_edge, double *by_column,
                             double *sizes) {
    FOR_EVERY_EDGE(given, {
        const double *a = g->state + 2 * e * p, *b = a + p;
        double *middle = variables + 3 * e * p, *difference = middle + p, *alpha = difference + p;
        double rho = g->rho[e], per_rho = 1 / rho, proximal = g->proximal[e];
        double share = g->ends[2 * e + 1] < 0 ? 0.5 : 1;
        Sum primal = {0}, dual = {0}, middles = {0}, gaps = {0}, alphas = {0};
        EACH(p, lanes weight = rho * ON(g->metric), centre = (ON(a) + ON(b)) / 2;
             lanes now = weight * (ON(d) - ON(h)), ease = ON(g->slack) * per_rho;
             lanes drift = centre - ON(middle), gap = ON(d) - ON(difference) / 2;
             lanes beta_moved = weight * (proximal * drift * drift + gap * gap);
             lanes alpha_moved = (now - ON(alpha)) * (now - ON(alpha)) * ease;
             ADD(primal, beta_moved), ADD(dual, alpha_moved);
             ADD(middles, ON(g->metric) * centre * centre), ADD(alphas, ON(g->slack) * now * now);
             ADD(gaps, 4 * ON(g->metric) * ON(d) * ON(d));
             ON(by_column) += share * beta_moved, ON(by_column + p) += share * alpha_moved;
             ON(middle) = centre, ON(difference) = 2 * ON(d), ON(alpha) = now);
        by_edge[e] = SUMMED(primal), by_edge[g->count + e] = SUMMED(dual);
        sizes[e] = SUMMED(middles), sizes[g->count + e] = SUMMED(gaps);
        sizes[2 * g->count + e] = SUMMED(alphas);
    })
}

KERNEL void place(const Edges *g, const double *variables) {
    for (idx e = 0, p = g->p; e < g->count; e++) {
        const double *middle = variables + 3 * e * p, *difference = middle + p, *alpha = difference + p;
        double *a = g->state + 2 * e * p, *b = a + p;
        EACH(p, lanes h = ON(difference) / 2 - ON(alpha) / (g->rho[e] * ON(g->metric));
             ON(a) = ON(middle) + h, ON(b) = ON(middle) - h);
    }
}
