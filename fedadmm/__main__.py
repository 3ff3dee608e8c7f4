"""``python -m fedadmm`` and the ``fedadmm`` script."""

import gc
import os
import signal
import sys


def main() -> int:
    # Ranks are the unit of parallelism. This must be said before NumPy loads its BLAS.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # a request for a checkpoint must never kill
    gc.disable()  # modules are never garbage: spare every rank the search, now and at its exit
    from fedadmm.cli import main as cli
    from fedadmm.cli.terminal import protect_streams

    output = protect_streams()
    cli.command_of(sys.argv[1:])
    gc.freeze()
    gc.enable()
    return output.reported(cli.main(sys.argv[1:]))


if __name__ == "__main__":
    sys.exit(main())
