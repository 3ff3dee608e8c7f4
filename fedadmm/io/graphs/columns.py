"""The words by which an edge list's header names its columns."""

import re

_THING = "(node|vertex|device|site|id|name|label|index|idx)"
_FROM = "(source|src|from|origin|orig|start|ego|focal|sender|parent)"
_TO = "(target|tgt|dst|dest|destination|to|end|alter|neighbou?r|receiver|child)"
_SOURCE = re.compile(f"{_THING}*{_FROM}{_THING}*")
_TARGET = re.compile(f"{_THING}*{_TO}{_THING}*")
_PARTNER = re.compile("neighbou?r|partner|adjacent")
_WEIGHT = re.compile("(edge)?weights?|w|wt|strength|similarity|affinity|value")
_DISTANCE = re.compile("(distance|dist|length|time|timestamp|duration|cost)(km|mi|m|s|ms|min)?|km")
_NUMBERED = re.compile(f"(?:{_THING}+|col|column|var)[12abuvij]?")


def _word(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:60]).lower()


def is_column_name(name: str) -> bool:
    word = _word(name)
    return word in ("u", "i") or any(p.fullmatch(word) for p in (_SOURCE, _TARGET, _NUMBERED))


def named_ends(fields: list[str]) -> tuple[int, int] | None:
    """The columns that `fields` call source and target, from and to, or the like."""
    words = [_word(field) for field in fields]
    sources = [j for j, word in enumerate(words) if _SOURCE.fullmatch(word)]
    targets = [j for j, word in enumerate(words) if _TARGET.fullmatch(word)]
    if sources and targets:
        return min(sources, key=lambda j: len(words[j])), min(targets, key=lambda j: len(words[j]))
    return None


def may_name_ends(first: str, second: str) -> bool:
    """Whether two fields read like ``node1 node2``, ``state neighbor`` or ``u v``."""
    a, b = _word(first), _word(second)
    if (a, b) in (("u", "v"), ("i", "j")) or _TARGET.fullmatch(b) or _PARTNER.search(b):
        return True
    return len(a) > 1 and a[:-1] == b[:-1] and a[-1] + b[-1] in ("12", "ab", "uv", "ij", "xy")


def names_a_place(fields: list[str]) -> bool:
    """Whether `fields` head a table of latitudes and longitudes."""
    words = set(map(_word, fields))
    return bool(words & {"lat", "latitude"} and words & {"lon", "long", "lng", "longitude"})


def is_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(_word(name)))


def is_distance(name: str) -> bool:
    return bool(_DISTANCE.fullmatch(_word(name)))
