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
        double delta
    void gradients(const Sample *, idx, const idx *, const double *, double *, double *, double *)
    void hessians(const Sample *, idx, const idx *, const double *, double *, idx, double *)
    void leverages(idx, idx, const idx *, const double *, const double *, double *, double *)
    void batch_gradients(const Sample *, idx, const double *, const uint64_t *, idx, idx,
                         const uint8_t *, double *, double *, idx *, uint8_t *)


cdef Sample sample_of(tuple data):
    starts, x, y, offset, weight, loss, delta = data
    return Sample(x.shape[1], indices(starts), matrix(x), vector(y), vector(offset),
                  vector(weight), loss, delta)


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


def row_leverages(starts, x, matrices, out):
    room = np.empty(x.shape[1])
    leverages(len(matrices), len(room), indices(starts), matrix(x), stack(matrices), vector(out),
              vector(room))


def risk_batch_gradients(data, theta, const uint64_t[::1] keys, idx round, idx batch, present,
                         table, out):
    cdef Sample s = sample_of(data)
    cdef idx u, most = 0
    for u in range(keys.shape[0]):
        most = max(most, s.starts[u + 1] - s.starts[u])
    picks, taken = np.empty(min(batch, most), np.int64), np.zeros(most, np.uint8)
    batch_gradients(&s, keys.shape[0], matrix(theta), &keys[0], round, batch, flags(present),
                    vector(table), matrix(out), indices(picks), flags(taken))
