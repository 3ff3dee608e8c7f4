"""Load the jobs of a JSON file on every rank, and record what each rank opened, sent and got.

A job may name one working folder per rank, which stands in for that rank's private disk.
"""

import json
import os
import pickle
import sys

from fedadmm.data.load import load
from fedadmm.errors import InputError, Notes
from fedadmm.network.launch import run_on_every_rank
from fedadmm.options.declare import checked
from fedadmm.options.reading import ReadingOptions

opened = []
sys.addaudithook(lambda event, args: opened.append(str(args[0])) if event == "open" else None)


def watch(world, job):
    if "homes" in job:
        os.chdir(job["homes"][world.rank])
    opened.clear()
    sent, notes = world.bytes_sent, Notes()
    try:
        federation, schema = load(world, checked(ReadingOptions, job), "logistic", notes)
    except InputError as error:
        return {"error": str(error)}
    return {
        "opened": {os.path.basename(path) for path in opened if path.endswith((".csv", ".edges"))},
        "sent": world.bytes_sent - sent,
        "pyarrow": "pyarrow" in sys.modules,
        "heavy": {"scipy", "pandas", "networkx", "sklearn", "matplotlib"} & set(sys.modules),
        "graph": federation.graph,
        "owner": federation.owner,
        "rows": federation.rows,
        "schema": schema,
        "notes": notes,
    }


def main(world):
    with open(sys.argv[1]) as file:
        jobs = json.load(file)
    results = {name: world.gather(watch(world, job)) for name, job in jobs.items()}
    if world.is_root:
        with open(sys.argv[2], "wb") as file:
            pickle.dump(results, file)
    return 0


sys.exit(run_on_every_rank(main))
