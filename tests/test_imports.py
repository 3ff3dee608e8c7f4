"""Imports point down the list of layers, never up, and form no circle.

Those inside functions, and those made only for typing, count too.
"""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.launch import ROOT

LAYERS = [
    "__main__",
    "cli",
    "studies",
    "plots",
    "estimators",
    "report",
    "exchange",
    "side_inputs",
    "store",
    "methods",
    "privacy",
    "inference",
    "posterior",
    "tuning",
    "admm",
    "problem",
    "data",
    "read",
    "network",
    "options",
    "model",
    "kernels",
    "errors arrays",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
PACKAGE = ROOT / "fedadmm"


def imported(source):
    """Full dotted names: ``from a import b`` gives ``a.b``."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def forbidden(layer, source):
    for name in imported(source):
        top, _, rest = name.partition(".")
        other = rest.partition(".")[0]
        upward = top == "fedadmm" and other != "__version__" and DEPTH.get(other, -1) < DEPTH[layer]
        if upward or (top == "mpi4py" and layer != "network"):
            yield name


def test_imports_point_one_way():
    files = [path.relative_to(PACKAGE) for path in sorted(PACKAGE.rglob("*.py"))]
    layers = {path: path.parts[0].removesuffix(".py") for path in files}
    assert set(layers.values()) - {"__init__"} <= set(DEPTH), "give each part a place in LAYERS"
    found = [
        f"{path} imports {name}"
        for path, layer in layers.items()
        if layer in DEPTH
        for name in forbidden(layer, (PACKAGE / path).read_text())
    ]
    assert not found, "\n".join(found)


def test_an_upward_import_is_noticed():
    source = "import fedadmm.errors, mpi4py\ndef f():\n    from fedadmm import store, NetworkFusion"
    assert list(forbidden("admm", source)) == ["mpi4py", "fedadmm.store", "fedadmm.NetworkFusion"]


def check_for_circles(sources):
    """`sources` are by module name. ``from a import b`` needs a.b if that is a module, else a."""
    needs = {
        module: {name if name in sources else name.rpartition(".")[0] for name in imported(source)}
        for module, source in sources.items()
    }
    TopologicalSorter(needs).prepare()


def test_imports_form_no_circle():
    """The package's own __init__ is left out: it names the public classes, and loads them late."""
    paths = set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}
    dotted = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    check_for_circles({k.removesuffix(".__init__"): path.read_text() for k, path in dotted.items()})


def test_a_circle_made_for_typing_is_noticed():
    sources = {"p.a": "from p import b", "p.b": "if TYPE_CHECKING:\n    from p.a import A"}
    with pytest.raises(CycleError):
        check_for_circles(sources)
