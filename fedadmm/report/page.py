"""report.html, drawn from the run folder alone."""

import os
from pathlib import Path

from fedadmm.errors import InputError
from fedadmm.io.run_folder import RECORD, REPORT
from fedadmm.io.write import atomic
from fedadmm.report import comparison, markup
from fedadmm.report.findings import Findings
from fedadmm.report.sections import SECTIONS, verdict
from fedadmm.report.style import styled


def write_report(folder: str | os.PathLike[str]) -> list[str]:
    """Write `folder`/report.html, and return a warning for each section that could not be drawn.

    Such a section says so in its place, and the rest of the page stands.
    """
    found, name = Findings.of(folder), Path(folder).resolve().name
    head, sections = verdict, SECTIONS
    if found.record.get("kind") == "comparison":
        head, sections = comparison.verdict, comparison.SECTIONS
    try:
        body, failures = [head(found, name)], []
    except (KeyError, TypeError) as error:
        raise InputError(f"{Path(folder, RECORD)} is incomplete ({error}). Fit again.") from None
    with styled():
        for title, parts_of in sections.items():
            parts: list[markup.Html] = []
            try:
                parts.extend(parts_of(found))
            except Exception as error:
                failures.append(f"The report's section {title!r} could not be drawn: {error}")
                parts.append(markup.tag("p", failures[-1], kind="failure"))
            if parts:
                body.append(markup.section(title, *parts))
    with atomic(Path(folder, REPORT)) as file:
        file.write(markup.document(f"{name} · fedadmm", *body))
    return failures
