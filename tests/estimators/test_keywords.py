"""The keywords that editors and type checkers see are those that the estimators take."""

import dataclasses
import inspect
import runpy

import fedadmm
from tests.launch import ROOT


def test_the_stub_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts" / "write_keywords.py"))
    assert script["STUB"].read_text("utf-8") == script["stub"](), "run scripts/write_keywords.py"


def test_the_stub_has_each_estimators_keywords_and_defaults():
    written = runpy.run_path(str(ROOT / "fedadmm" / "estimators" / "keywords.pyi"))
    public = [getattr(fedadmm, name) for name in fedadmm.__all__]
    estimators = [one for one in public if hasattr(one, "get_params")]
    assert len(estimators) == 8
    for kind in estimators:
        seen = dataclasses.asdict(written[kind.__bases__[0].__name__]())
        assert seen == kind().get_params()
        assert all(f"{name} : default=" in inspect.getdoc(kind) for name in seen)
