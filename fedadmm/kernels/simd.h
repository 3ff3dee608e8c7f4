/* What the kernels share: loops over short vectors, scratch space, and two dense building blocks. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL static __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

typedef int64_t idx;
typedef double v4 __attribute__((vector_size(32), aligned(8), may_alias));
#define AT(pointer) (*(v4 *)(pointer))
#define TOTAL(v) (((v)[0] + (v)[2]) + ((v)[1] + (v)[3]))

typedef double v2 __attribute__((vector_size(16), aligned(8), may_alias));

/* Runs the statements over p numbers, four at a time and then two and one. In them, ON(array) is
   the numbers at hand, `lanes` is their type, and ADD(sum, x) adds them to a Sum. Unlike a plain
   loop it has no set-up, which is what counts when p is 3 or 20. */
#define EACH(p, ...)                                                  \
    do {                                                              \
        idx j = 0;                                                    \
        for (; j + 4 <= (p); j += 4) { typedef v4 lanes; __VA_ARGS__; } \
        if ((p) & 2) { typedef v2 lanes; __VA_ARGS__; j += 2; }        \
        if ((p) & 1) { typedef double lanes; __VA_ARGS__; }            \
    } while (0)
#define ON(array) (*(lanes *)((array) + j))
typedef struct { v4 four; v2 two; double one; } Sum;
#define ADD(sum, x) (_Generic((lanes){0}, v4: (sum).four, v2: (sum).two, double: (sum).one) += (x))
#define MAGNITUDE(x) ({ \
    union { lanes value; double each[sizeof(lanes) / 8]; } it = {x}; \
    for (unsigned k = 0; k < sizeof(lanes) / 8; k++) it.each[k] = fabs(it.each[k]); \
    it.value; })
#define SUMMED(sum) (TOTAL((sum).four) + (((sum).two[0] + (sum).two[1]) + (sum).one))

/* WITH_WIDTH runs the statement with p = width, as a constant if that is NARROW: its loops then
   unroll. That takes most of the compiler's time, so what runs less often has fewer such widths,
   and the portable build has none. */
enum { NARROW = 12 };
#ifdef PORTABLE
#define WITH_WIDTH(width, ...) { const idx p = width; __VA_ARGS__; }
#define WITH_WIDTH_TO_6 WITH_WIDTH
#define UNROLLED(i, n) for (idx i = 0; i < (n); i++)
#else
#define WIDTH_1(n, ...) case n: { const idx p = n; __VA_ARGS__; break; }
#define WIDTH_3(n, ...) WIDTH_1(n, __VA_ARGS__) WIDTH_1(n + 1, __VA_ARGS__) WIDTH_1(n + 2, __VA_ARGS__)
#define WIDTH_6(n, ...) WIDTH_3(n, __VA_ARGS__) WIDTH_3(n + 3, __VA_ARGS__)
#define WITH_WIDTH(width, ...)                                                 \
    switch (width) {                                                           \
        WIDTH_6(1, __VA_ARGS__) WIDTH_6(7, __VA_ARGS__)                        \
        default: { const idx p = width; if (p > NARROW) { __VA_ARGS__; } }     \
    }
#define WITH_WIDTH_TO_6(width, ...) \
    switch (width) { WIDTH_6(1, __VA_ARGS__) default: { const idx p = width; __VA_ARGS__; } }
#define UNROLLED(i, n) _Pragma("GCC unroll 12") for (idx i = 0; i < (n); i++)
#endif

/* These declare `name` as n numbers that last to the end of the block. ZEROS come from the heap. So
   does SCRATCH beyond a FEW, since a network's millions of parameters would overflow the stack. */
enum { FEW = 1024 };
static __attribute__((malloc, noinline)) void *zeros(idx n, idx size) {
    void *room = calloc(n + 1, size);
    if (!room) perror("fedadmm"), abort();
    return room;
}
INLINE void release(void **room) { if (*room) free(*room); }
#define OWNED __attribute__((cleanup(release))) void *
#define ZEROS(type, name, n) OWNED name##_room = zeros(n, sizeof(type)); type *name = name##_room
#define SCRATCH(name, n)                                                                 \
    OWNED name##_room = __builtin_expect((n) > FEW, 0) ? zeros(n, sizeof(double)) : NULL; \
    double name##_few[(n) > FEW ? 1 : (n)], *name = (n) > FEW ? name##_room : name##_few

INLINE idx smaller(idx a, idx b) { return a < b ? a : b; }

/* Asks for n numbers that will soon be read. Left to itself, one core has too few loads under way
   to use the memory's bandwidth. An address past the end of an array does no harm. */
enum { AHEAD = 8 }; /* devices */
INLINE void fetch(const double *start, idx n) {
    for (idx j = 0; j < n; j += 8) __builtin_prefetch(start + j, 0, 2);
}

/* out = A v, for A of shape (n, p). */
INLINE void dots(const double *a, idx n, idx p, const double *v, double *restrict out) {
    idx whole = p & ~(idx)3, i = 0;
    for (; i + 4 <= n; i += 4) {
        const double *row = a + i * p;
        v4 s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};
        for (idx j = 0; j < whole; j += 4) {
            s0 += AT(row + j) * AT(v + j);
            s1 += AT(row + p + j) * AT(v + j);
            s2 += AT(row + 2 * p + j) * AT(v + j);
            s3 += AT(row + 3 * p + j) * AT(v + j);
        }
        v4 sum = {TOTAL(s0), TOTAL(s1), TOTAL(s2), TOTAL(s3)};
        for (idx j = whole; j < p; j++)
            sum += (v4){row[j], row[p + j], row[2 * p + j], row[3 * p + j]} * v[j];
        AT(out + i) = sum;
    }
    for (; i < n; i++) {
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (idx j = 0; j < p; j++) sum += a[i * p + j] * v[j];
        out[i] = sum;
    }
}

/* out = Aᵀ w, for A of shape (n, p). The last four columns may overlap those before them. */
INLINE void blend(const double *a, idx n, idx p, const double *w, double *restrict out) {
    if (p < 4) {
        for (idx j = 0; j < p; j++) {
            double sum = 0;
            for (idx i = 0; i < n; i++) sum += a[i * p + j] * w[i];
            out[j] = sum;
        }
        return;
    }
    for (idx next = 0; next < p; next += 4) {
        idx j = next + 4 <= p ? next : p - 4, i = 0;
        v4 s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};
        for (; i + 4 <= n; i += 4) {
            s0 += AT(a + i * p + j) * w[i];
            s1 += AT(a + (i + 1) * p + j) * w[i + 1];
            s2 += AT(a + (i + 2) * p + j) * w[i + 2];
            s3 += AT(a + (i + 3) * p + j) * w[i + 3];
        }
        for (; i < n; i++) s0 += AT(a + i * p + j) * w[i];
        AT(out + j) = (s0 + s1) + (s2 + s3);
    }
}
