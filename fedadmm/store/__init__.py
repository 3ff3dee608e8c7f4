"""What is kept on disk: run folders and checkpoints, and how their older formats open."""

from fedadmm.errors import InputError

CHECKPOINT = "checkpoint.npz"


def check_format(what: object, found: object, known: int) -> None:
    if found != known:
        raise InputError(f"{what} has format {found}; this version reads {known}. Upgrade fedadmm.")
