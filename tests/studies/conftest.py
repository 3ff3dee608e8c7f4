import pytest

from fedadmm.report import style


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built, but not turned into files, which takes most of a small study's time."""
    monkeypatch.setattr(style, "rendered", lambda figure, form: b"")
