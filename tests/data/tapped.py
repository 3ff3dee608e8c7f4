"""Run the jobs of a JSON file, and keep every buffer that this rank hands to MPI."""

import json
import pickle
import sys
import warnings
from pathlib import Path

import pandas as pd
from mpi4py import MPI

import fedadmm
from fedadmm.cli.main import main
from fedadmm.network.mpi import MpiWorld

sent = []


class Tap:
    """Any other way of sending is an AttributeError."""

    def __init__(self, comm):
        self.comm = comm
        for name in ("Irecv", "Iprobe", "Get_rank", "Get_size", "Free", "Abort"):
            setattr(self, name, getattr(comm, name))

    def Isend(self, data, *args, **more):
        sent.append(bytes(memoryview(data)))
        return self.comm.Isend(data, *args, **more)

    Issend = Isend

    def Iallreduce(self, place, data, op):
        sent.append(data.tobytes())
        return self.comm.Iallreduce(place, data, op)


def from_python(columns, target, types, **keywords):
    own = sorted(Path("sites").iterdir())[rank::2]
    rows = pd.concat(pd.read_csv(path).assign(site=path.stem) for path in own).astype(types)
    try:
        fit = fedadmm.NetworkFusion(graph="complete", lam=0.1, **keywords)
        fit.fit(rows[columns], rows[target], devices=rows.site, comm=MPI.COMM_WORLD)
    except fedadmm.InputError:
        return 2
    sent.append(pickle.dumps(fit))
    return 0


adopt, rank = MpiWorld._adopt, MPI.COMM_WORLD.Get_rank()
MpiWorld._adopt = lambda world, comm: adopt(world, Tap(comm))
warnings.simplefilter("ignore")
outcomes = {}
for name, job in json.loads(Path("jobs.json").read_text()).items():
    sent.clear()
    outcomes[name] = (main(job) if isinstance(job, list) else from_python(**job)), b"".join(sent)
Path(f"{sys.argv[1]}{rank}").write_bytes(pickle.dumps(outcomes))
