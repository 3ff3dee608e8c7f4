"""Where results go, and what a run does about being killed and about ranks that fail."""

from fedadmm.options.declare import OptionGroup
from fedadmm.options.kinds import FOLDER, SWITCH, number, whole


class OutputOptions(OptionGroup):
    """Output."""

    out: str | None = FOLDER.option("the folder to write")
    overwrite: bool = SWITCH.option("replace an earlier run there")
    report: bool = SWITCH.option("do not draw report.html", True)
    quiet: bool = SWITCH.option("print only warnings and errors")


class FaultOptions(OptionGroup):
    """Checkpoints and faults."""

    checkpoint_every: int | None = whole(0).option("in rounds; 0 for never (default: every 30 s)")
    resume: bool = SWITCH.option("continue from the checkpoint in --out")
    stall_seconds: float = number(1).option("end the job if a rank stalls for so long", 600.0)
    survive: bool = SWITCH.option("if a rank dies, finish without its devices; needs Open MPI 5")
