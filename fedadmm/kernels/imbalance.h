/* The twin of `Scales.imbalances` in admm/scales.py. */
#pragma once
#include "simd.h"

typedef struct {
    const double *norm, *curvature, *leverage, *natural, *faintest, *linear, *quadratic, *l1;
} Scales;

INLINE double least_of(double a, double b) { return a < b ? a : b; }

/* `out` has a row for each of the three results. */
KERNEL void imbalances(const Scales *s, idx count, idx p, const double *imbalance, const double *theta,
                       const double *lengths, const double *duals, const double *load,
                       const double *metric, double tol, double *out) {
    const double ROUNDING = 1e-13, per_tol = 1 / tol;
    SCRATCH(per_root, p); SCRATCH(none, p);
    for (idx j = 0; j < p; j++) per_root[j] = 1 / sqrt(s->norm[j]), none[j] = INFINITY;
    for (idx u = 0, at = 0; u < count; u++, at += p) {
        const double *l1 = s->l1 ? s->l1 + at : none;
        double length = lengths[u], natural = s->natural[u];
        Sum own = {0}, pooled = {0};
        EACH(p, lanes square = ON(theta + at) * ON(theta + at);
             ADD(own, ON(s->curvature + at) * square), ADD(pooled, ON(s->norm) * square));
        double size = sqrt(SUMMED(own)) + length + natural, message = sqrt(SUMMED(pooled));
        double noise = natural > 0 ? least_of(length, natural) : length;
        double relative = 0, absolute = 0, blur = 0;
#pragma omp simd reduction(+ : relative, absolute, blur)
        for (idx j = 0; j < p; j++) {
            double rho = load[u] * metric[j], dual = duals[at + j];
            double weakest = least_of((s->linear[j] + length * s->quadratic[j]) * s->faintest[u], l1[j]);
            double messages = message * per_root[j] * least_of(rho, s->norm[j]);
            double rounding = per_tol * (ROUNDING * (sqrt(s->curvature[at + j]) * size + dual)
                                         + least_of(ROUNDING * messages, 1e-3 * weakest));
            double unit = least_of(noise * s->leverage[at + j], dual > weakest ? dual : weakest);
            double a = imbalance[at + j] / (unit + rounding), b = imbalance[at + j] * per_root[j];
            double c = 1e-2 * rounding / (rho > 0 ? rho : INFINITY);
            relative += a * a, absolute += b * b, blur += c * c * s->norm[j];
        }
        out[u] = relative, out[count + u] = absolute, out[2 * count + u] = blur;
    }
}
