"""The migration of study folders of formats 1 and 2.

Most go on as they are. Five built-in studies then chose λ, split rows or measured in other ways
than today. Their folders are closed: the journal still gives its tables, but takes no more jobs.
"""

from typing import Any

FORMAT = 3
Job = tuple[int, int]
"""The numbers of a cell and a replicate."""
_ELECTION = "Majority Local Global FedADMM-ES FedADMM-Hist FedADMM-Border Defaults"


def upgraded(head: dict[str, Any]) -> dict[str, Any]:
    """A journal's first line in today's format. That of a closed study gains `closed`."""
    if head.get("format", 1) not in (1, 2):
        return head
    implied = {"spacing": 0.02} if head["study"] == "tradeoff" else {}
    return implied | head | {"format": FORMAT, "closed": _layout(head)}


def _layout(head: dict[str, Any]) -> tuple[list[dict[str, Any]], list[str]] | None:
    """The cells that a closed study's jobs number, and the keys of its rows."""
    match head["study"]:
        case "convergence":
            return [{}], ["method", "round"]
        case "dropout":
            levels = sorted({*head["availability"], 1.0})
            return [{"availability": x} for x in levels], ["availability", "method", "round"]
        case "growth" | "corruption":
            cells = [{"devices": v, "rows": n} for v in head["devices"] for n in head["rows"]]
            return cells, ["devices", "rows", "corruption", "method"]
        case "election":
            return [{"method": method} for method in _ELECTION.split()], ["method"]
    return None
