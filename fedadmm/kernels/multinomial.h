/* The twins of multinomial.py. θ has `classes` blocks of s->p numbers. */
#pragma once
#include "risk.h"

/* Fills `chance`, of shape (classes, CHUNK), for rows first .. first + n. Returns their loss. */
INLINE double softmax(const Sample *s, idx classes, idx first, idx n, const double *theta,
                      double *restrict chance) {
    double top[CHUNK], sum[CHUNK], loss = 0;
    for (idx i = 0; i < n; i++) top[i] = -INFINITY, sum[i] = 0;
    for (idx k = 0; k < classes; k++) {
        double *eta = chance + k * CHUNK;
        dots(s->x + first * s->p, n, s->p, theta + k * s->p, eta);
        for (idx i = 0; i < n; i++) top[i] = eta[i] > top[i] ? eta[i] : top[i];
    }
    for (idx i = 0; i < n; i++)
        loss += weight_of(s, first + i) * (top[i] - chance[(idx)s->y[first + i] * CHUNK + i]);
    for (idx k = 0; k < classes; k++)
#pragma omp simd
        for (idx i = 0; i < n; i++)
            sum[i] += chance[k * CHUNK + i] = exp_inline(chance[k * CHUNK + i] - top[i]);
    for (idx i = 0; i < n; i++) loss += weight_of(s, first + i) * log(sum[i]), sum[i] = 1 / sum[i];
    for (idx k = 0; k < classes; k++)
        for (idx i = 0; i < n; i++) chance[k * CHUNK + i] *= sum[i];
    return loss;
}

/* The outputs enter as zeros. */
KERNEL void class_gradients(const Sample *s, idx classes, idx count, const idx *devices,
                            const double *theta, double *values, double *out) {
    idx p = s->p;
    SCRATCH(room, classes * CHUNK); SCRATCH(part, p);
    for (idx d = 0; d < count; d++, theta += classes * p, out += classes * p) {
        idx begin = s->starts[devices[d]], end = s->starts[devices[d] + 1];
        for (idx first = begin; first < end; first += CHUNK) {
            idx n = smaller(CHUNK, end - first);
            double share = 1. / (end - begin);
            values[d] += share * softmax(s, classes, first, n, theta, room);
            for (idx i = 0; i < n; i++) room[(idx)s->y[first + i] * CHUNK + i] -= 1;
            for (idx k = 0; k < classes; k++) {
                double *slope = room + k * CHUNK;
                if (s->weight)
                    for (idx i = 0; i < n; i++) slope[i] *= s->weight[first + i];
                blend(s->x + first * p, n, p, slope, part);
                for (idx j = 0; j < p; j++) out[k * p + j] += share * part[j];
            }
        }
    }
}

/* `out` enters as zeros. */
KERNEL void class_hessians(const Sample *s, idx classes, idx count, const idx *devices,
                           const double *theta, double *out) {
    idx p = s->p, size = classes * p, wide = (size + 7) / 8 * 8;
    ZEROS(double, room, CHUNK * wide); ZEROS(double, sum, wide * wide); SCRATCH(chance, classes * CHUNK);
    for (idx d = 0; d < count; d++, theta += size, out += size * size) {
        idx begin = s->starts[devices[d]], end = s->starts[devices[d] + 1];
        memset(sum, 0, sizeof(double) * size * wide);
        for (idx first = begin; first < end; first += CHUNK) {
            idx n = smaller(CHUNK, end - first);
            softmax(s, classes, first, n, theta, chance);
            for (idx i = 0; i < n; i++) {
                double root = sqrt(weight_of(s, first + i) / (end - begin));
                for (idx k = 0; k < classes; k++) {
                    double factor = root * chance[k * CHUNK + i];
                    EACH(p, ON(room + i * wide + k * p) = factor * ON(s->x + (first + i) * p));
                }
            }
            add_products(room, room, n, size, wide, sum);
        }
        for (idx k = 0; k < size; k += p)
            for (idx l = 0; l < k; l += p)
                for (idx i = 0; i < p; i++)
                    for (idx j = 0; j < p; j++) {
                        double product = sum[(k + (i > j ? i : j)) * wide + l + smaller(i, j)];
                        out[(k + i) * size + l + j] = out[(l + i) * size + k + j] = -product;
                        out[(k + i) * size + k + j] += product;
                        out[(l + i) * size + l + j] += product;
                    }
    }
}

/* Adds the gradient of each of `rows` to its device's. */
KERNEL void class_batch_gradients(const Sample *s, idx classes, idx count, const idx *devices,
                                  const idx *rows, const double *theta, double *table, double *out) {
    idx p = s->p;
    SCRATCH(chance, classes * CHUNK);
    for (idx i = 0; i < count; i++) {
        idx row = rows[i], at = devices[i] * classes * p;
        softmax(s, classes, row, 1, theta + at, chance);
        for (idx k = 0; k < classes; k++) {
            double fresh = weight_of(s, row) * (chance[k * CHUNK] - (s->y[row] == k));
            double change = table ? fresh - table[row * classes + k] : fresh;
            if (table) table[row * classes + k] = fresh;
            EACH(p, ON(out + at + k * p) += change * ON(s->x + row * p));
        }
    }
}
