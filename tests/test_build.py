"""In CI the compiled core must be there: without it, the tests of the kernels would be skipped."""

import os

import pytest

from fedadmm.kernels import backend


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="a compiler is optional outside CI")
def test_the_core_is_compiled():
    assert backend.core, "the compiled core did not build or load"
