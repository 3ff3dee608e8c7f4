"""Print a command's notes and warnings."""

import sys

from fedadmm.errors import Notes


def print_notes(notes: Notes, quiet: bool = False) -> None:
    """Facts go to stdout and warnings to stderr. In a log, each is one line."""
    from fedadmm.report.summary import wrapped  # on the root alone

    said = (
        (sys.stdout, "note: ", [] if quiet else notes.facts),
        (sys.stderr, "warning: ", notes.warnings),
    )
    for stream, head, texts in said:
        for text in texts:
            print(wrapped(head, text) if stream.isatty() else head + text, file=stream, flush=True)
