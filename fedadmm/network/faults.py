"""For cli/study.py, until it prints its notes as the other commands do."""

from fedadmm.errors import tell as tell
