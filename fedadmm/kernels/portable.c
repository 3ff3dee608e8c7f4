/* The core for any x86-64 CPU. It says whether the faster build can run. */
#define PORTABLE
#include "bindings.c"

BIND(has_fma, return PyBool_FromLong(__builtin_cpu_supports("fma")))
