/* The twin of quantile.py. Steps are taken in the units in which the quadratic term is round. */
#pragma once
#include "risk.h"

typedef struct { double at; idx row; } Kink;

INLINE void sift(Kink *heap, idx count, idx i) {
    Kink moved = heap[i];
    for (idx child; (child = 2 * i + 1) < count; heap[i] = heap[child], i = child) {
        child += child + 1 < count && heap[child + 1].at < heap[child].at;
        if (heap[child].at >= moved.at) break;
    }
    heap[i] = moved;
}

INLINE double dot(const double *a, const double *b, idx p) {
    Sum sum = {{0}};
    EACH(p, ADD(sum, ON(a) * ON(b)));
    return SUMMED(sum);
}

/* Takes from v its parts along the k rows of `basis`, twice for accuracy. They go to `along`. */
INLINE void project(const double *basis, idx k, idx p, double *v, double *along) {
    SCRATCH(parts, p); SCRATCH(back, p);
    for (idx i = 0; i < k; i++) along[i] = 0;
    for (int pass = 0; pass < 2 && k; pass++) {
        dots(basis, k, p, v, parts);
        blend(basis, k, p, parts, back);
        EACH(p, ON(v) -= ON(back));
        for (idx i = 0; i < k; i++) along[i] += parts[i];
    }
}

/* Makes `row` the k-th of triangle × basis, the QR form of the active rows. */
INLINE void extend(const double *row, const double *root, idx k, idx p, double *basis,
                   double *triangle) {
    double *v = basis + k * p;
    EACH(p, ON(v) = ON(row) * ON(root));
    project(basis, k, p, v, triangle + k * p);
    double inverse = 1 / (triangle[k * p + k] = sqrt(dot(v, v, p)) + 1e-150);
    EACH(p, ON(v) *= inverse);
}

/* One device, whose n rows start at `begin`. `room` holds 5n + 2p² numbers. */
INLINE void descend(const Sample *s, idx p, idx begin, idx n, const double *centre,
                    const double *diagonal, double *theta, idx *active, double *room) {
    const double *x = s->x + begin * p;
    double *residual = room, *slope = room + n, *speed = room + 2 * n;
    double *basis = room + 5 * n, *triangle = basis + p * p, share = 1. / n, tau = s->tau;
    Kink *heap = (Kink *)(room + 3 * n);
    SCRATCH(root, p); SCRATCH(sum, p); SCRATCH(step, p); SCRATCH(along, p);
    idx k = 0, factored = 0;
#define COST(i) (share * weight_of(s, begin + (i)))
#define SET_SLOPE(i, value)                                \
    do {                                                   \
        double change = (value) - slope[i];                \
        slope[i] = (value);                                \
        EACH(p, ON(sum) += change * ON(x + (i) * p));      \
    } while (0)
    for (idx j = 0; j < p; j++) root[j] = 1 / sqrt(diagonal[j]);
    dots(x, n, p, theta, residual);
    for (idx i = 0; i < n; i++) {
        residual[i] = s->y[begin + i] - residual[i];
        slope[i] = COST(i) * (residual[i] < 0 ? tau - 1 : tau);
    }
    for (; k < p && active[k] >= 0; k++) slope[active[k]] = 0;
    blend(x, n, p, slope, sum);
    for (idx left = 100 * (p + 10); left; left--) {
        for (; factored < k; factored++)
            extend(x + active[factored] * p, root, factored, p, basis, triangle);
        EACH(p, ON(step) = (ON(centre) - ON(theta)) / ON(root) + ON(root) * ON(sum));
        double whole = dot(step, step, p);
        project(basis, k, p, step, along);
        double bend = dot(step, step, p), length = 1;
        if (k < p && bend > 1e-28 * whole) {
            idx count = 0;
            EACH(p, ON(step) *= ON(root));
            dots(x, n, p, step, speed);
            for (idx i = 0; i < n; i++) {
                heap[count].row = i;
                count += slope[i] * (speed[i] - residual[i]) > 0 && slope[i] * speed[i] > 0;
            }
            for (idx i = count - 1; i >= 0; i--) {
                double at = residual[heap[i].row] / speed[heap[i].row];
                heap[i].at = at > 0 ? at : 0;
                sift(heap, count, i);
            }
            int changed = count && heap[0].at < length;
            while (count && heap[0].at < length) {
                idx i = heap[0].row;
                length -= COST(i) * fabs(speed[i]) / bend;
                if (length <= heap[0].at) {
                    length = heap[0].at, active[k++] = i;
                    SET_SLOPE(i, 0);
                    break;
                }
                double other = COST(i) * (tau - (slope[i] > 0));
                SET_SLOPE(i, other);
                heap[0] = heap[--count];
                sift(heap, count, 0);
            }
            EACH(p, ON(theta) += length * ON(step));
            for (idx i = 0; i < n; i++) residual[i] -= length * speed[i];
            if (changed) continue;
        }
        idx worst = -1;
        double most = 1e-10;
        for (idx i = k - 1; i >= 0; i--) { /* `along` becomes minus the multipliers */
            along[i] /= triangle[i * p + i];
            for (idx j = 0; j < i; j++) along[j] -= triangle[i * p + j] * along[i];
            double excess = fabs(along[i] / COST(active[i]) + tau - 0.5) - 0.5;
            if (excess > most) most = excess, worst = i;
        }
        if (worst < 0) break;
        idx released = active[worst];
        double side = COST(released) * (tau - (along[worst] > 0));
        SET_SLOPE(released, side);
        memmove(active + worst, active + worst + 1, sizeof(idx) * (--k - worst));
        active[k] = -1, factored = worst;
    }
#undef COST
#undef SET_SLOPE
}

KERNEL void check_prox(const Sample *s, idx count, const double *centre,
                       const double *diagonal, double *theta, idx *active) {
    ZEROS(double, room, 5 * most_rows(s, count) + 2 * s->p * s->p);
    for (idx u = 0, p = s->p; u < count; u++) {
        idx begin = s->starts[u], n = s->starts[u + 1] - begin, at = u * p;
        if (n) descend(s, p, begin, n, centre + at, diagonal + at, theta + at, active + at, room);
        else memcpy(theta + at, centre + at, sizeof(double) * p);
    }
}
