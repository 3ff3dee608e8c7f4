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
    if (g.penalty == L2 && g.even && !g.outsiders && !live)
        WITH_WIDTH(g.p, sweep_range(&g, p, first, last, theta, relax, live, rhs, measured))
    else WITH_WIDTH(g.p, sweep_range(&g, p, first, last, theta, relax, live, rhs, measured));
}

/* For the kernels that run once in many rounds: the statements see each edge's e, h and d. */
#define FOR_EVERY_EDGE(g, count, ...)                                   \
    for (idx from = 0; from < count; from += BATCH) {                   \
        idx to = smaller(from + BATCH, count);                          \
        measure(g, p, from, to);                                        \
        for (idx e = from; e < to; e++) {                               \
            shrink(g, p, e, h, d);                                      \
            __VA_ARGS__;                                                \
        }                                                               \
    }

INLINE void residuals_all(const Edges *g, idx p, idx count, const double *theta, const double *norm,
                      double *differences, double *dual_sum, double *primal_residual, double *dual_size) {
    SCRATCH(h, p); SCRATCH(d, p);
    FOR_EVERY_EDGE(g, count, {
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

/* The arrays per device enter as zeros. */
KERNEL void residuals(const Edges *given, idx count, const double *theta, const double *norm,
                  double *differences, double *dual_sum, double *primal_residual, double *dual_size) {
    Edges g = prepared(given);
    WITH_WIDTH(g.p, residuals_all(&g, p, count, theta, norm, differences, dual_sum, primal_residual, dual_size));
}

INLINE void update_variables_all(const Edges *g, idx p, idx count, double *variables, double *by_edge,
                       double *by_column, double *sizes) {
    SCRATCH(h, p); SCRATCH(d, p);
    FOR_EVERY_EDGE(g, count, {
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
        by_edge[e] = SUMMED(primal), by_edge[count + e] = SUMMED(dual);
        sizes[e] = SUMMED(middles), sizes[count + e] = SUMMED(gaps), sizes[2 * count + e] = SUMMED(alphas);
    })
}

/* `by_column` enters as zeros. */
KERNEL void update_variables(const Edges *given, idx count, double *variables, double *by_edge,
                   double *by_column, double *sizes) {
    Edges g = prepared(given);
    WITH_WIDTH(g.p, update_variables_all(&g, p, count, variables, by_edge, by_column, sizes));
}

KERNEL void place(const Edges *g, idx count, const double *variables) {
    for (idx e = 0, p = g->p; e < count; e++) {
        const double *middle = variables + 3 * e * p, *difference = middle + p, *alpha = difference + p;
        double *a = g->state + 2 * e * p, *b = a + p;
        EACH(p, lanes h = ON(difference) / 2 - ON(alpha) / (g->rho[e] * ON(g->metric));
             ON(a) = ON(middle) + h, ON(b) = ON(middle) - h);
    }
}

INLINE void increments_all(const Edges *g, idx p, idx count, const double *before, double unit,
                       float *restrict step, float *restrict residual) {
    SCRATCH(root, p);
    for (idx j = 0; j < p; j++) root[j] = sqrt(g->metric[j]);
    for (idx e = 0, at = 0; e < count; e++, at += 2 * p) {
        double weight = sqrt(g->rho[e]), far = g->ends[2 * e + 1] < 0 ? 0 : weight;
        for (idx j = 0; j < p; j++) {
            double a = (g->state[at + j] - before[at + j]) * (1 / unit);
            double b = (g->state[at + p + j] - before[at + p + j]) * (1 / unit);
            step[at + j] = a, residual[at + j] = weight * root[j] * a;
            step[at + p + j] = b, residual[at + p + j] = far * root[j] * b;
        }
    }
}

KERNEL void increments(const Edges *g, idx count, const double *before, double unit, float *step,
                   float *residual) {
    WITH_WIDTH(g->p, increments_all(g, p, count, before, unit, step, residual));
}
