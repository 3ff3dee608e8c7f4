"""Standard output and error may be closed, full or ASCII. None of that is worth losing a fit."""

import io
import os
import sys
from typing import Any

from fedadmm.errors import tell


class Stream(io.FileIO):
    """Remembers the first failure to write, and drops what follows."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            if not self.failure:
                return super().write(data)
        except OSError as error:
            self.failure = error
        return len(data)

    def reported(self, status: int) -> int:
        """The exit status of a command that ended with `status`, given what became of its text."""
        sys.stdout.flush()
        if isinstance(self.failure, BrokenPipeError):
            return status or 141
        if self.failure:
            tell(
                f"error: Standard output cannot be written: {self.failure.strerror}. Files that "
                "the command wrote are whole. Send its output elsewhere."
            )
        return status or int(bool(self.failure))


def protect_streams() -> Stream:
    """Replace sys.stdout and sys.stderr, and return what lies under the former."""
    # A closed number would go to the next file that is opened, and our text with it.
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(spare)
    output = Stream(1, "w", closefd=False)
    for name, raw in (("stdout", output), ("stderr", Stream(2, "w", closefd=False))):
        encoding = getattr(getattr(sys, name), "encoding", "utf-8")
        buffer = io.BufferedWriter(raw)
        text = io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)
        setattr(sys, name, text)
    return output
