"""Write a run folder together with its report."""

from typing import Any

from fedadmm import __version__
from fedadmm.arrays import Columns
from fedadmm.options.declare import settings
from fedadmm.options.fit import OutputOptions
from fedadmm.store.run_folder import REPORT, RunFolder, write_run


def write_folder(
    output: OutputOptions, tables: dict[str, Columns], record: dict[str, Any]
) -> list[str]:
    """Write the tables, run.json and the report. Returns warnings."""
    import platform
    from importlib import metadata

    versions = {"fedadmm": __version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("numpy", "scipy", "pyarrow", "mpi4py")}
    record |= {"settings": record["settings"] | settings(output), "versions": versions}
    return write_run(str(output.out), tables, record, _draw if output.report else None)


def _draw(run: RunFolder) -> list[str]:
    """Write report.html, and return a warning for whatever could not be drawn."""
    try:
        from fedadmm.report.page import write_report

        return write_report(run)
    except Exception as error:  # a picture is never worth a fit
        return [
            f"{REPORT} could not be drawn ({error}). The results are whole; try again with: "
            f"fedadmm report {run.path}"
        ]
