/* The Python module of the compiled core: it hands NumPy's buffers to the kernels.

   The type and the contiguity of each array are checked here. The callers in this folder vouch for
   the shapes. A struct comes as a dict of its fields. */
#include <Python.h>

#include "cox.h"
#include "edges.h"
#include "forest.h"
#include "multigrid.h"
#include "multinomial.h"
#include "quantile.h"
#include "rounds.h"
#include "sparse.h"

/* The numbers of an array that the caller keeps alive, or NULL for None. `types` has the format
   codes that may be given. As all conversions, it does nothing once one has failed. */
static void *contents(PyObject *array, const char *types) {
    Py_buffer view;
    if (PyErr_Occurred() || array == Py_None) return NULL;
    if (PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) return NULL;
    if (!strchr(types, view.format[0]))
        PyErr_Format(PyExc_TypeError, "an array has the type %s, and not %s", view.format, types);
    void *numbers = view.buf;
    PyBuffer_Release(&view);
    return numbers;
}

static idx as_int(PyObject *given) { return PyErr_Occurred() ? 0 : PyLong_AsLongLong(given); }
static double as_float(PyObject *given) { return PyErr_Occurred() ? 0 : PyFloat_AsDouble(given); }
static double *as_floats(PyObject *given) { return contents(given, "d"); }
static idx *as_ints(PyObject *given) { return contents(given, "lq"); }
static uint64_t *as_keys(PyObject *given) { return contents(given, "LQ"); }
static uint8_t *as_flags(PyObject *given) { return contents(given, "?"); }
static Level *as_level(PyObject *given) { return contents(given, "d"); }

/* `key` keeps the name as a Python string from call to call. */
static PyObject *field(PyObject *fields, const char *name, PyObject **key) {
    if (PyErr_Occurred() || !(*key || (*key = PyUnicode_InternFromString(name)))) return NULL;
    PyObject *value = PyDict_GetItemWithError(fields, *key);
    return value ? value : PyErr_Format(PyExc_KeyError, "the field %s is missing", name);
}
#define FIELD(kind, name) .name = ({ static PyObject *key; as_##kind(field(fields, #name, &key)); })

static Sample as_sample(PyObject *fields) {
    return (Sample){FIELD(int, p), FIELD(ints, starts), FIELD(floats, x), FIELD(floats, y),
                    FIELD(floats, offset), FIELD(floats, weight), FIELD(int, loss),
                    FIELD(float, delta), FIELD(float, tau)};
}

static Edges as_edges(PyObject *fields) {
    return (Edges){FIELD(int, count), FIELD(int, p), FIELD(ints, ends), FIELD(floats, state),
                   FIELD(floats, kept), FIELD(flags, proximal), FIELD(floats, rho),
                   FIELD(floats, weights), FIELD(floats, metric), FIELD(floats, mask),
                   FIELD(floats, stiffness), FIELD(floats, slack), FIELD(float, lam),
                   FIELD(int, code), FIELD(floats, joined)};
}

static Span as_span(PyObject *fields) {
    return (Span){FIELD(sample, rows), FIELD(edges, edges), FIELD(int, count), FIELD(int, interior),
                  FIELD(int, before), FIELD(int, rounds), FIELD(int, local_steps), FIELD(int, batch),
                  FIELD(int, offline), FIELD(flags, present), FIELD(flags, live), FIELD(keys, keys),
                  FIELD(floats, propensity), FIELD(floats, share), FIELD(floats, stiffness),
                  FIELD(floats, offset), FIELD(floats, rhs), FIELD(floats, theta)};
}

static Sgd as_sgd(PyObject *fields) {
    return (Sgd){FIELD(floats, load), FIELD(floats, smoothness), FIELD(floats, l1),
                 FIELD(float, convexity), FIELD(float, step), FIELD(floats, steps),
                 FIELD(floats, average), FIELD(floats, lead), FIELD(floats, scatter)};
}

static Saga as_saga(PyObject *fields) {
    return (Saga){FIELD(floats, diagonal), FIELD(floats, inverses), FIELD(floats, fraction),
                  FIELD(floats, table), FIELD(floats, memory), FIELD(floats, centre),
                  FIELD(floats, slope), FIELD(floats, l1_rho), FIELD(floats, threshold),
                  FIELD(floats, l1_state)};
}

/* Runs the rounds of a span, as `Run.step` does one at a time. `exchange(t)` sends the messages of
   its round t, and returns the wait for the others'. */
static PyObject *run_span(Span span, const Sgd *sgd, const Saga *saga, PyObject *exchange) {
    const Edges *g = &span.edges;
    ZEROS(idx, picks, smaller(span.batch, span.rows.starts[span.count]));
    ZEROS(uint8_t, taken, most_rows(&span.rows, span.count));
    span.picks = picks, span.taken = taken;
    for (idx t = 0, cut = span.interior; t < span.rounds; t++) {
        const uint8_t *live = span.live ? span.live + t * g->count : NULL;
        PyObject *wait = NULL, *waited;
        if (PyErr_CheckSignals()) return NULL;
        for (idx k = 1; k <= span.local_steps; k++) {
            idx number = (span.before + t) * span.local_steps + k;
            sgd ? sgd_steps(&span, sgd, t, number) : saga_steps(&span, saga, t, number);
        }
        memset(span.rhs, 0, sizeof(double) * span.count * g->p);
        if (cut < g->count) {
            sweep(g, cut, g->count, span.theta, 1, live, NULL, 1);
            if (!(wait = PyObject_CallFunction(exchange, "n", t))) return NULL;
        }
        sweep(g, 0, cut, span.theta, 1, live, span.rhs, 1);
        if (!wait) continue;
        waited = PyObject_CallNoArgs(wait), Py_DECREF(wait);
        if (!waited) return NULL;
        Py_DECREF(waited);
        sweep(g, cut, g->count, NULL, 1, NULL, span.rhs, 0);
    }
    Py_RETURN_NONE;
}

/* Adds the function `name` to the module. In its statement, ARG(kind, i) is its i-th argument, and
   REF(kind, i) a pointer to that. A conversion that fails raises its error before the kernel runs. */
static PyMethodDef functions[64], *next_function = functions;
#define BIND(name, ...)                                                     \
    static PyObject *call_##name(PyObject *module, PyObject *args) {        \
        __VA_ARGS__;                                                        \
        Py_RETURN_NONE;                                                     \
    }                                                                       \
    static __attribute__((constructor)) void add_##name(void) {             \
        *next_function++ = (PyMethodDef){#name, call_##name, METH_VARARGS}; \
    }
#define ARG(kind, i) \
    ({ __auto_type value = as_##kind(PyTuple_GetItem(args, i)); if (PyErr_Occurred()) return NULL; value; })
#define REF(kind, i) ((__typeof__(as_##kind(args))[]){ARG(kind, i)})
#define INT(i) ARG(int, i)
#define INTS(i) ARG(ints, i)
#define FLOATS(i) ARG(floats, i)

BIND(components, components(INT(0), INT(1), INTS(2), INTS(3)))
BIND(grow_forest, grow_forest(INT(0), INT(1), INTS(2), INTS(3), INTS(4), INTS(5)))
BIND(sparse_product, sparse_product(INT(0), INT(1), INTS(2), INTS(3), FLOATS(4), FLOATS(5), FLOATS(6)))
BIND(draws, draws(INT(0), INT(1), ARG(keys, 2), INTS(3), FLOATS(4)))

BIND(stored, return PyLong_FromLongLong(stored(INT(0))))
BIND(apply, apply(INT(0), INT(1), FLOATS(2), FLOATS(3), FLOATS(4)))
BIND(invert, invert(INT(0), INT(1), FLOATS(2), FLOATS(3), INT(4), FLOATS(5)))
BIND(pivots, pivots(INT(0), INT(1), FLOATS(2), ARG(float, 3), FLOATS(4)))
BIND(respond, respond(INT(0), INT(1), FLOATS(2), FLOATS(3), FLOATS(4), FLOATS(5), FLOATS(6), FLOATS(7)))

BIND(level_size, return PyLong_FromLongLong(level_size(INT(0), INT(1), INT(2))))
BIND(make_level, make_level(ARG(level, 0), ARG(level, 1), INT(2), FLOATS(3), INTS(4), INTS(5), FLOATS(6)))
BIND(factor_levels, factor_levels(ARG(level, 0), FLOATS(1), FLOATS(2)))
BIND(respond_jointly, respond_jointly(ARG(level, 0), FLOATS(1), FLOATS(2), FLOATS(3), FLOATS(4), FLOATS(5)))
BIND(add_laplacian, add_laplacian(ARG(level, 0), FLOATS(1), FLOATS(2)))

BIND(ranges, ranges(INT(0), INT(1), INTS(2), FLOATS(3), FLOATS(4), FLOATS(5)))
BIND(leverages, leverages(INT(0), INT(1), INTS(2), FLOATS(3), FLOATS(4), FLOATS(5)))
BIND(gradients, gradients(REF(sample, 0), INT(1), INTS(2), FLOATS(3), FLOATS(4), FLOATS(5)))
BIND(hessians, hessians(REF(sample, 0), INT(1), INTS(2), FLOATS(3), FLOATS(4)))
BIND(batch_gradients, batch_gradients(REF(sample, 0), INT(1), FLOATS(2), ARG(keys, 3), INT(4), INT(5),
                                      ARG(flags, 6), FLOATS(7), FLOATS(8)))
BIND(class_gradients, class_gradients(REF(sample, 0), INT(1), INT(2), INTS(3), FLOATS(4), FLOATS(5), FLOATS(6)))
BIND(class_hessians, class_hessians(REF(sample, 0), INT(1), INT(2), INTS(3), FLOATS(4), FLOATS(5)))
BIND(class_batch_gradients, class_batch_gradients(REF(sample, 0), INT(1), INT(2), INTS(3), INTS(4),
                                                  FLOATS(5), FLOATS(6), FLOATS(7)))
BIND(partial_likelihoods, partial_likelihoods(REF(sample, 0), FLOATS(1), INT(2), INTS(3), FLOATS(4),
                                              FLOATS(5), FLOATS(6), FLOATS(7)))
BIND(check_prox, check_prox(REF(sample, 0), INT(1), FLOATS(2), FLOATS(3), FLOATS(4), INTS(5)))

BIND(sweep, sweep(REF(edges, 0), INT(1), INT(2), FLOATS(3), ARG(float, 4), ARG(flags, 5), FLOATS(6), INT(7)))
BIND(residuals, residuals(REF(edges, 0), FLOATS(1), FLOATS(2), FLOATS(3), FLOATS(4), FLOATS(5), FLOATS(6)))
BIND(update_variables, update_variables(REF(edges, 0), FLOATS(1), FLOATS(2), FLOATS(3), FLOATS(4)))
BIND(place, place(REF(edges, 0), FLOATS(1)))
BIND(sgd_span, return run_span(ARG(span, 0), REF(sgd, 1), NULL, PyTuple_GetItem(args, 2)))
BIND(saga_span, return run_span(ARG(span, 0), NULL, REF(saga, 1), PyTuple_GetItem(args, 2)))

/* setup.py names this function after the module. */
PyMODINIT_FUNC INIT(void) {
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "core", .m_methods = functions};
    return PyModuleDef_Init(&module);
}
