"""Where results go, and what a run does about being killed and about ranks that fail."""

from dataclasses import replace

from fedadmm.options.declare import PATH, SWITCH, OptionGroup, number, option, whole


class OutputOptions(OptionGroup):
    """Output."""

    out: str | None = option(None, replace(PATH, metavar="DIR"), "the folder to write")
    overwrite: bool = option(False, SWITCH, "replace an earlier run in that folder")
    report: bool = option(True, SWITCH, "do not draw report.html")
    quiet: bool = option(False, SWITCH, "print only warnings and errors")


class FaultOptions(OptionGroup):
    """Checkpoints and faults."""

    checkpoint_every: int | None = option(
        None, whole(0), "rounds between checkpoints; 0 for none (default: every 30 s)"
    )
    resume: bool = option(False, SWITCH, "continue from the checkpoint in --out")
    stall_seconds: float = option(
        600.0, number(1), "end the job when a rank neither computes nor communicates for so long"
    )
    survive: bool = option(
        False,
        SWITCH,
        "if a rank dies, finish without its devices; needs Open MPI 5's mpirun --with-ft ulfm",
    )
