"""What a pickle holds: the record of a run, in plain values, under a format number.

The releases 459327b and d59e0e4 pickled their inner objects instead. Those are read here as mere
fields, and never through their classes, which may have changed or be gone (see `store.released`).
"""

from typing import Any

from fedadmm.methods.compare import Outcome, Trial
from fedadmm.model.catalog import MODELS, model_of
from fedadmm.options.declare import changed, declarations, settings
from fedadmm.options.fit import FitOptions
from fedadmm.store import check_format

FORMAT = 1
State = dict[str, Any]


def estimator_state(state: State) -> State:
    """In the present format.

    `attributes` has the keywords and the fitted attributes, the tables among them. A fitted
    estimator also has its `record`, as in run.json, and the user's own `objects`.
    """
    if "format" in state:
        check_format("This pickle", state["format"], FORMAT)
        return state
    inner = ("_design", "_device", "_has_exposure", "_has_offset", "_models", "_order", "_result")
    attributes = {name: state[name] for name in state if name not in (*inner, "_row_columns")}
    if "_result" not in state:
        return {"format": FORMAT, "attributes": attributes}
    result, in_force = vars(state["_result"]), state["settings_"]
    held = {"model": result["loss"], "penalty": vars(result["options"])["penalty"]}
    objects = {name: held[name] for name in held if str(in_force[name]).startswith("<")}
    if "classes_" in state:
        objects["classes"] = state["classes_"][:: state.get("_order", 1)].tolist()
    record = _reading(state) | _record(state)
    return {"format": FORMAT, "attributes": attributes, "record": record, "objects": objects}


def comparison_state(state: State) -> State:
    """In the present format: the `record` and the `tables` of a comparison's folder."""
    if "format" in state:
        check_format("This pickle", state["format"], FORMAT)
        return state
    name = vars(state["options"])["model"]
    model = model_of(name) if isinstance(name, str) and name in MODELS else state["loss"]
    trials = {m: [Trial(**vars(one)) for one in each] for m, each in state["trials"].items()}
    devices = vars(state["graph"])["names"], state["sizes"], state["scored"]
    found = Outcome(model, trials, *devices, state["held_share"])
    record = found.record() | {"ranks": state["ranks"]}
    return {"format": FORMAT, "record": record, "tables": found.tables()}


def _record(state: State) -> dict[str, Any]:
    result, in_force = vars(state["_result"]), state["settings_"]
    estimate, notes, scaling = (vars(result[name]) for name in ("estimate", "notes", "scaling"))
    given = vars(result["options"])  # some of which no longer exist
    options = FitOptions(**{name: given[name] for name in given.keys() & declarations(FitOptions)})
    return {
        "status": state["status_"],
        "objective": state["objective_"],
        "rounds": state["n_iter_"],
        **{name: in_force[name] for name in ("method", "model", "lam", "ridge")},
        "devices": len(state["devices_"]),
        "edges": len(vars(result["graph"])["edges"]),
        "rows": int(result["sizes"].sum()),
        "clusters": int(state["clusters_"].max()) + 1,
        **{name: result[name] for name in ("ranks", "bytes_sent", "seconds")},
        "given": {name: settings(options)[name] for name in changed(options)},
        **estimate["details"],
        "warnings": notes["warnings"],
        "notes": notes["facts"],
        "settings": in_force,
        "scaling": {
            "centre": scaling["centre"].tolist(),
            "spread": scaling.get("scale", scaling.get("spread")).tolist(),
        },
    }


def _reading(state: State) -> dict[str, Any]:
    """The entries that say how to read new rows."""
    design = vars(state["_design"])
    schema = vars(design["schema"])
    classes = state["classes_"][:: state.get("_order", 1)].tolist() if "classes_" in state else []
    labels = [str(int(c) if isinstance(c, float) and c.is_integer() else c) for c in classes]
    return {
        "schema": {
            "model": state["settings_"]["model"],
            "predictors": [dict(vars(one)) for one in schema["predictors"]],
            "device": design["device"] if isinstance(design["device"], str) else None,
            "target": schema["target"] or ["y"],
            "classes": labels or None,
            "event_labels": schema.get("event_labels"),
            **{role: role for role in ("offset", "exposure") if state.get(f"_has_{role}")},
            **state.get("_row_columns", {}),
        },
        "python": {"named": design["named"], "device": state["_device"]},
    }
