"""No format flag reaches these tables: each is read rightly, or refused without advising one."""

import numpy as np
import pytest

from fedadmm.errors import InputError, Notes
from fedadmm.options.fit import AbsenceOptions, KnnOptions
from fedadmm.side_inputs.attendance import read_attendance
from fedadmm.side_inputs.neighbors import read_coordinates, read_ranking, read_weights
from tests.read.test_table import saved, workbook

NAMES, FILLED = ["Café", "Łódź"], np.ones(2, bool)
READERS = {
    "device;probability": lambda path, notes: read_attendance(
        AbsenceOptions(availability=path), NAMES, notes
    ),
    "device;round": lambda path, notes: read_attendance(
        AbsenceOptions(schedule=path), NAMES, notes
    ),
    "device;neighbor;rank": lambda path, notes: read_ranking(
        KnnOptions(ranking=path), NAMES, FILLED, notes
    ),
    "device;neighbor;weight": lambda path, notes: read_weights(path, NAMES, FILLED, notes),
    "device;x": lambda path, notes: read_coordinates(
        KnnOptions(coordinates=path, coordinate_columns=("x",)), NAMES, notes
    ),
}


def rows(header, number):
    return [header.split(";"), *([name] * header.count(";") + [number] for name in NAMES)]


def text(header, number):
    return "".join(";".join(row) + "\n" for row in rows(header, number))


FAULTS = {
    "decimals or thousands": lambda header: text(header, "1,000"),
    "sheets 'a', 'b'": lambda header: workbook(a=rows(header, 1), b=rows(header, 1)),
    "Łódź|£ódŸ": lambda header: text(header, "1").encode("cp1250"),
    "not readable text": lambda header: text(header, "1").encode().replace(b"\xc5", b""),
}


@pytest.mark.parametrize("header", READERS)
def test_a_decimal_comma_that_shows_itself_is_read(header, tmp_path):
    READERS[header](str(saved(tmp_path, text(header, "1,0"))), notes := Notes())
    assert not [warning for warning in notes.warnings if "stand exactly where" not in warning]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("header", READERS)
def test_what_is_left_open_is_refused_without_advising_a_flag(header, fault, tmp_path):
    with pytest.raises(InputError, match=fault) as error:
        READERS[header](str(saved(tmp_path, FAULTS[fault](header))), notes := Notes())
    said = " ".join([str(error.value), *notes.facts, *notes.warnings])
    assert not [flag for flag in ("--decimal", "--sheet", "--encoding") if flag in said]
