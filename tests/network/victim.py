"""The fit command, with ranks that can be found and harmed: ``python victim.py FOLDER FLAGS``.

Each rank keeps its process id and its last round in FOLDER/rank-N. HARM holds words such as
``KILL:2:30``, at which the rank that began as number 2 sends itself SIGKILL after its 30th round.
"""

import os
import signal
import struct
import sys

from fedadmm.__main__ import main
from fedadmm.admm.loop import Run

LAYOUT = struct.Struct("qq")


def watch(folder, harms):
    method = "step" if "--asynchronous" in sys.argv else "advance"
    advance, file, first_rank, rounds = getattr(Run, method), None, None, 0

    def watched(run, *until):
        nonlocal file, first_rank, rounds
        advance(run, *(() if harms else until))  # a harm needs its very round
        if file is None:
            first_rank = run.task.world.rank
            file = os.open(f"{folder}/rank-{first_rank}", os.O_WRONLY | os.O_CREAT)
        rounds += 1
        os.pwrite(file, LAYOUT.pack(os.getpid(), run.round), 0)
        for name, rank, when in harms:
            if (int(rank), int(when)) == (first_rank, rounds):
                os.kill(os.getpid(), signal.Signals[f"SIG{name}"])

    setattr(Run, method, watched)


if __name__ == "__main__":
    watch(sys.argv.pop(1), [word.split(":") for word in os.environ.get("HARM", "").split()])
    sys.exit(main())
