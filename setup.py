"""The compiled core. Everything else about the package is in setup.cfg."""

import platform
from glob import glob

from setuptools import Extension, setup

FLAGS = ["-g0", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"]


def core(name: str, source: str, *flags: str) -> Extension:
    """`optional` lets the install succeed without a compiler; the package then runs on NumPy."""
    return Extension(
        f"fedadmm.kernels.{name}",
        sources=[f"fedadmm/kernels/{source}"],
        depends=sorted(glob("fedadmm/kernels/*.[ch]")),
        extra_compile_args=[*FLAGS, f"-DINIT=PyInit_{name}", *flags],
        optional=True,
    )


# One install must serve a cluster of mixed machines, so kernels/backend.py chooses when it loads.
# Few x86-64 CPUs lack FMA, and their build is one that compiles quickly.
if platform.machine() == "x86_64":
    cores = [core("_core", "portable.c", "-O1"), core("_core_fma", "bindings.c", "-O3", "-mfma")]
else:
    cores = [core("_core", "bindings.c", "-O3")]
setup(ext_modules=cores, options={"build_ext": {"parallel": 2}})
