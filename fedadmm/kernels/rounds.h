/* The twins of the node steps in admm/nodes/sgd.py and saga.py, for many rounds in one call. */
#pragma once
#include "dense.h"
#include "prox.h"
#include "risk.h"

/* Consecutive rounds on one rank. f_u is share_u times: its mean loss, and a quadratic whose gradient
   is stiffness_u∘θ + offset_u. */
typedef struct {
    Sample rows;
    Edges edges;
    idx count, interior; /* of devices, and of edges inside the rank */
    idx before, rounds, local_steps, batch;
    int offline;                    /* whether absent devices stand still */
    const uint8_t *present, *live;  /* these and the next have a row for each round; `live` may be NULL */
    const double *propensity;
    const uint64_t *keys;
    const double *share, *stiffness, *offset;
    double *rhs, *theta;
    idx *picks;     /* room for a batch */
    uint8_t *taken; /* a zero for each row of a device */
} Span;

typedef struct {
    const double *load, *smoothness, *l1; /* the last may be NULL */
    double convexity, step;               /* a step of 0 is none */
    double *steps, *average, *lead, *scatter;
} Sgd;

typedef struct {
    const double *diagonal, *inverses, *fraction;
    double *table, *memory, *centre, *slope;
    const double *l1_rho, *threshold; /* these and the next are NULL without an l1 term */
    double *l1_state;
} Saga;

INLINE double shrunk(double x, double by) { return x - (x > by ? by : x < -by ? -by : x); }

INLINE void minibatch(const Span *d, idx p, idx u, idx number, double *table, double *out) {
    add_minibatch(&d->rows, p, u, d->theta + u * p, mix(d->keys[u], number), d->batch, table, out,
                  d->picks, d->taken);
}

INLINE void sgd_step(const Span *d, const Sgd *s, idx p, idx u, idx number, int present,
                     double propensity) {
    SCRATCH(gradient, p);
    double *theta = d->theta + u * p, *average = s->average + u * p;
    double t = ++s->steps[u], load = s->load[u], gain = present ? d->share[u] / propensity : 0;
    double inverse = s->step ? t / s->step
                             : s->smoothness[u] / propensity * sqrt(1 + t / 1000) + s->convexity / 2 * t;
    double eta = 1 / (inverse + load), newest = 4 / (t + 3);
    EACH(p, ON(gradient) = ON(d->stiffness + u * p) * ON(theta) + ON(d->offset + u * p));
    if (present) minibatch(d, p, u, number, NULL, gradient);
    EACH(p, ON(theta) -= eta * (gain * ON(gradient) + load * ON(theta) - ON(d->rhs + u * p)));
    if (s->l1)
        for (idx j = 0; j < p; j++) theta[j] = shrunk(theta[j], eta * s->l1[u * p + j]);
    Sum scatter = {0};
    EACH(p, lanes gap = ON(theta) - ON(average);
         ON(average) += newest * gap;
         ON(s->lead + u * p) += newest * (gap - ON(s->lead + u * p));
         ADD(scatter, gap * gap));
    s->scatter[u] += newest * (SUMMED(scatter) - s->scatter[u]);
}

INLINE void saga_step(const Span *d, const Saga *s, idx p, idx u, idx number, int present) {
    idx at = u * p;
    SCRATCH(change, p); SCRATCH(descent, p); SCRATCH(step, p);
    double *theta = d->theta + at, *centre = s->centre + at;
    if (present) {
        EACH(p, ON(change) = (lanes){0});
        minibatch(d, p, u, number, s->table, change);
        EACH(p, lanes shrinkage = ON(d->stiffness + at) * ON(theta) + ON(d->offset + at);
             ON(s->slope + at) = d->share[u] * (ON(s->memory + at) + ON(change) + shrinkage);
             ON(s->memory + at) += s->fraction[u] * ON(change);
             ON(centre) = ON(theta));
    }
    EACH(p, ON(descent) = ON(d->edges.metric) * ON(d->rhs + at) - ON(s->slope + at)
                          - ON(s->diagonal + at) * ON(centre));
    if (s->l1_state)
        for (idx j = at; j < at + p; j++)
            descent[j - at] += s->l1_rho[j] * (2 * shrunk(s->l1_state[j], s->threshold[j]) - s->l1_state[j]);
    stored_product(s->inverses + u * stored(p), p, descent, step);
    EACH(p, ON(theta) = ON(centre) + ON(step));
    if (s->l1_state)
        for (idx j = at; j < at + p; j++)
            s->l1_state[j] += theta[j - at] - shrunk(s->l1_state[j], s->threshold[j]);
}

/* One step of every device in the span's round t, on its minibatch of this `number`. */
KERNEL void sgd_steps(const Span *d, const Sgd *s, idx t, idx number) {
    const uint8_t *present = d->present + t * d->count;
    WITH_WIDTH(d->rows.p, for (idx u = 0; u < d->count; u++) if (present[u] || !d->offline)
                              sgd_step(d, s, p, u, number, present[u], d->propensity[t * d->count + u]));
}

KERNEL void saga_steps(const Span *d, const Saga *s, idx t, idx number) {
    const uint8_t *present = d->present + t * d->count;
    WITH_WIDTH(d->rows.p, for (idx u = 0; u < d->count; u++) if (present[u] || !d->offline)
                              saga_step(d, s, p, u, number, present[u]));
}
