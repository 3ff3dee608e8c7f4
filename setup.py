"""The compiled core. Everything else about the package is in setup.cfg."""

from glob import glob

from setuptools import Extension, setup

# No -march flag: the kernels choose their instruction set when they load (see kernels/simd.h).
# `optional` lets the install succeed without a compiler; the package then runs on NumPy.
core = Extension(
    "fedadmm.kernels._core",
    sources=["fedadmm/kernels/_core.pyx"],
    depends=sorted(glob("fedadmm/kernels/*.h") + glob("fedadmm/kernels/*.pxi")),
    extra_compile_args=["-O3", "-g0", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"],
    optional=True,
)
setup(ext_modules=[core])
