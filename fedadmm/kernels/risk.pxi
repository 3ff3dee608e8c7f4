# The part of _core.pyx that binds the risks' kernels.

cdef extern from "risk.h":
    enum: CHUNK
    ctypedef struct Sample:
        idx p
        const idx *starts
        const double *x
        const double *y
        const double *offset
        const double *weight
        int loss
        double delta, tau
    void gradients(const Sample *, idx, const idx *, const double *, double *, double *, double *)
    void hessians(const Sample *, idx, const idx *, const double *, double *, idx, double *)
    void ranges(idx, idx, const idx *, const double *, double *, double *)
    void leverages(idx, idx, const idx *, const double *, const double *, double *, double *)
    void batch_gradients(const Sample *, idx, const double *, const uint64_t *, idx, idx,
                         const uint8_t *, double *, double *, idx *, uint8_t *)

cdef extern from "multinomial.h":
    void class_gradients(const Sample *, idx, idx, const idx *, const double *, double *, double *,
                         double *)
    void class_hessians(const Sample *, idx, idx, const idx *, const double *, double *, idx,
                        double *)
    void class_batch_gradients(const Sample *, idx, idx, const idx *, const idx *, const double *,
                               double *, double *, double *)

cdef extern from "cox.h":
    void partial_likelihoods(const Sample *, const double *, idx, const idx *, const double *,
                             double *, double *, double *, double *)

cdef extern from "quantile.h":
    void check_prox(const Sample *, double, idx, const double *, const double *, double *, idx *,
                    double *)


cdef idx most_rows(const Sample *s, idx count):
    cdef idx u, most = 0
    for u in range(count):
        most = max(most, s.starts[u + 1] - s.starts[u])
    return most


cdef Sample sample_of(tuple data):
    starts, x, y, offset, weight, loss, delta, tau = data
    return Sample(x.shape[1], indices(starts), matrix(x), vector(y), vector(offset),
                  vector(weight), loss, delta, tau)


def risk_gradients(data, devices, theta, values, out):
    cdef Sample s = sample_of(data)
    room = np.empty(s.p)
    gradients(&s, len(devices), indices(devices), matrix(theta), vector(values), matrix(out),
              vector(room))


def risk_hessians(data, devices, theta, out):
    cdef Sample s = sample_of(data)
    cdef idx wide = (s.p + 7) // 8 * 8
    room = np.zeros((2 * CHUNK + wide) * wide)
    hessians(&s, len(devices), indices(devices), matrix(theta), stack(out), wide, vector(room))


def column_ranges(starts, x, low, high):
    ranges(len(low), x.shape[1], indices(starts), matrix(x), matrix(low), matrix(high))


def row_leverages(starts, x, matrices, out):
    room = np.empty(x.shape[1])
    leverages(len(matrices), len(room), indices(starts), matrix(x), stack(matrices), vector(out),
              vector(room))


def risk_batch_gradients(data, theta, const uint64_t[::1] keys, idx round, idx batch, present,
                         table, out):
    cdef Sample s = sample_of(data)
    cdef idx most = most_rows(&s, keys.shape[0])
    picks, taken = np.empty(min(batch, most), np.int64), np.zeros(most, np.uint8)
    batch_gradients(&s, keys.shape[0], matrix(theta), &keys[0], round, batch, flags(present),
                    vector(table), matrix(out), indices(picks), flags(taken))


def multinomial_gradients(data, devices, theta, values, out):
    cdef Sample s = sample_of(data)
    cdef idx classes = theta.shape[1] // s.p
    room = np.empty(classes * CHUNK + s.p)
    class_gradients(&s, classes, len(devices), indices(devices), matrix(theta), vector(values),
                    matrix(out), vector(room))


def multinomial_hessians(data, devices, theta, out):
    cdef Sample s = sample_of(data)
    cdef idx classes = theta.shape[1] // s.p, wide = (theta.shape[1] + 7) // 8 * 8
    room = np.zeros((CHUNK + wide) * wide + classes * CHUNK)
    class_hessians(&s, classes, len(devices), indices(devices), matrix(theta), stack(out), wide,
                   vector(room))


def multinomial_batch_gradients(data, devices, rows, theta, table, out):
    cdef Sample s = sample_of(data)
    cdef idx classes = theta.shape[1] // s.p
    room = np.empty(classes * CHUNK)
    class_batch_gradients(&s, classes, len(rows), indices(devices), indices(rows), matrix(theta),
                          matrix(table), matrix(out), vector(room))


def cox_terms(data, event, devices, theta, values, gradients, hessians):
    cdef Sample s = sample_of(data)
    room = np.empty(5 * most_rows(&s, len(data[0]) - 1) + 3 * s.p)
    partial_likelihoods(&s, vector(event), len(devices), indices(devices), matrix(theta),
                        vector(values), matrix(gradients),
                        <double *>NULL if hessians is None else stack(hessians), vector(room))


def quantile_prox(data, double tau, centre, diagonal, theta, idx[:, ::1] active):
    cdef Sample s = sample_of(data)
    room = np.empty(5 * most_rows(&s, len(theta)) + 2 * s.p * s.p)
    check_prox(&s, tau, len(theta), matrix(centre), matrix(diagonal), matrix(theta), &active[0, 0],
               vector(room))
