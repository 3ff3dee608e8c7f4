import bz2
import csv
import gzip
import io
import lzma
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedadmm.errors import InputError, Notes
from fedadmm.options.reading import TableOptions
from fedadmm.read import limits
from fedadmm.read.tables.table import read_table

NAMES = ["01001", "Zürich", "St. Mary's", "a, b", "x;y", 'the "old" one', "NA", "two\nlines", "#5"]


def saved(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def as_people_save_it(rng, header, rows):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    separator = pick(",", ";", "\t", "|")
    mark, pad = pick(".", ",") if separator != "," else ".", pick("", "", " ")
    cells = [
        [pad + (c if isinstance(c, str) else repr(c).replace(".", mark)) + pad for c in row]
        for row in [[pick(str, str.upper, str.title)(name) for name in header], *rows]
    ]
    cells = [[*row, ""] for row in cells] if pick(0, 0, 1) else cells
    for _ in range(pick(0, 0, 2)):
        cells.insert(rng.integers(1, len(cells) + 1), pick([], [""] * len(cells[0]), ["  "]))
    top = pick([], [], [["Survey of 2024"], []], [["Export"] + [""] * (len(cells[0]) - 1)])
    stream = io.StringIO()
    how = {"lineterminator": pick("\n", "\r\n"), "quoting": pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)}
    csv.writer(stream, delimiter=separator, **how).writerows(top + cells)
    data = stream.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"))
    quick = partial(bz2.compress, compresslevel=1), partial(lzma.compress, preset=0)
    return pick(bytes, bytes, gzip.compress, *quick)(data)


def test_random_tables_read_back_in_every_form(tmp_path):
    rng = np.random.default_rng(0)
    for draw in range(300):
        n, p = rng.integers(1, 12), rng.integers(1, 4)
        names = rng.choice(NAMES, n).tolist()
        x = rng.normal(size=(n, p)) * 10.0 ** rng.integers(-8, 8, (n, p))
        header = ["site", *(f"x{j}" for j in range(p))]
        rows = [[name, *row] for name, row in zip(names, x.tolist(), strict=True)]
        path = saved(tmp_path, as_people_save_it(rng, header, rows))
        table = read_table(path, expected=["x0"] if draw % 2 else [])
        assert table.text("site") == names, draw
        assert np.array_equal(np.column_stack([table.numbers(c) for c in header[1:]]), x), draw


def test_parquet_and_xlsx_give_what_csv_gives(tmp_path):
    columns = {"site": ["01001", "b"], "code": [7.0, 12.0], "x": [0.1, None], "on": [True, False]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    rows = [["A title"], [], list(columns), *zip(*columns.values(), strict=True)]
    saved(tmp_path, workbook(data=rows), "t.xlsx")
    saved(tmp_path, "site,code,x,on\n01001,7,0.1,true\nb,12,,false\n", "t.csv")
    for name, place in [("t.csv", "line 3"), ("t.parquet", "row 2"), ("t.xlsx", "row 5")]:
        table = read_table(tmp_path / name)
        assert table.text("site") == ["01001", "b"]
        assert (table.text("code"), table.text("on")) == (["7", "12"], ["true", "false"])
        np.testing.assert_array_equal(table.numbers("x", finite=False), [0.1, np.nan])
        assert table.where(1).endswith(f"{name}, {place}")


def test_a_sheet_is_chosen_only_if_no_other_could_be_meant(tmp_path):
    north, south = [["site", "y"], ["n", 1]], [["site", "y"], ["s", 2]]
    path = saved(tmp_path, workbook(about=[["Read me"]], north=north), "t.xlsx")
    assert read_table(path, expected=["y"]).text("site") == ["n"]
    assert read_table(path).text("site") == ["n"]
    path = saved(tmp_path, workbook(north=north, south=south), "t.xlsx")
    with pytest.raises(InputError, match=r"'north', 'south'.*--sheet"):
        read_table(path, expected=["y"], options=TableOptions())
    assert read_table(path, options=TableOptions(sheet="South")).text("site") == ["s"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('a,x\nu,"1,234.5"\nv,7\n', [1234.5, 7]),
        ("a;x\nu;1.234,5\nv;1.000\n", [1234.5, 1000]),
        ("a;x\nu;1\u00a0234,5\nv;−2\n", [1234.5, -2]),
        ('a,x\n"1,2",1.234\n0.5,2.000\n', [1.234, 2]),
        ("a;x\n0,5;1,234\n0,25;2,000\n", [1.234, 2]),
        ("a;x\n0.5;1.234\n0.25;2.000\n", [1.234, 2]),
        ("a,x\nu,1.234\nv,+2e3\n", [1.234, 2000]),
        ("x\n1.5\n\n2.5", [1.5, 2.5]),
        ("a   x\nu   1.5\nv   2.5\n", [1.5, 2.5]),
        ("# x a\n1.5 0\n2.5 0\n", [1.5, 2.5]),
        ('"a" "x"\n"1" 5 1.5\n"2" 6 2.5\n', [1.5, 2.5]),
        ('"a" "x"\n"7" 5 1.5\n"2" 6 2.5\n', [1.5, 2.5]),
        ('"a"\t"x"\n"Fiat 128"\t5\t1.5\n"Valiant"\t6\t2.5\n', [1.5, 2.5]),
        ("a x\n2 u 1.5\n9 v 2.5\n", [1.5, 2.5]),
        ("sep=;\na;x\nu;1,5\n", [1.5]),
        ('a, x\n"u, v", "1.5"\n', [1.5]),
        ("a,x\nu,1,\nv,2,\n", [1, 2]),
        (",a,x\n0,u,1\n,a,x\n0,a,2\n", [1, 2]),
        ("Exported,2024-01-31\nBy,us\na,x\nu,1\n", [1]),
    ],
)
def test_numbers_as_people_write_them(tmp_path, text, values):
    assert read_table(saved(tmp_path, text), expected=["x"]).numbers("x").tolist() == values


def test_long_columns_are_read_as_short_ones_are(tmp_path):
    rows = [
        f"{i % 3}.000,0;{i},5;{'NA' if i % 2 else i};{('', 'low', '2')[i % 3]}"
        for i in range(12000)
    ]
    text = "\n".join(["few;many;gaps;mixed", *rows]).replace("0.000,0", "0")
    table, i = read_table(saved(tmp_path, text)), np.arange(12000)
    assert np.array_equal(table.numbers("few"), i % 3 * 1000)
    assert np.array_equal(table.numbers("many"), i + 0.5)
    np.testing.assert_array_equal(table.numbers("gaps", finite=False), np.where(i % 2, np.nan, i))
    assert np.array_equal(table.parsed("mixed").bad, i % 3 == 1)


@pytest.mark.parametrize("odd", ["5", "007", "0x1F", "-3", "999999999", "9" * 30, " 7", "", "a"])
def test_long_columns_of_ids_keep_their_spelling(tmp_path, odd):
    ids = [*map(str, np.random.default_rng(0).integers(30_000, size=20_000)), odd]
    table = read_table(saved(tmp_path, "a,x\n" + "".join(f"{name},1\n" for name in ids)))
    assert table.text("a") == [name.strip() for name in ids]
    assert len(table.cells("a").labels()[1]) == len({name.strip() for name in ids})


def test_a_doubtful_mark_is_settled_by_the_flag(tmp_path):
    path = saved(tmp_path, "a;x\nu;5\nv;1,234\n")
    with pytest.raises(InputError, match=r"line 3: 'x' is '1,234'.*--decimal"):
        read_table(path, options=TableOptions()).numbers("x")
    for mark, value in [("point", 1234), ("comma", 1.234)]:
        assert read_table(path, options=TableOptions(decimal=mark)).numbers("x")[1] == value


@pytest.mark.parametrize("name", ["é è", "ÅÄÖ €", "Zürich", "u"])
def test_short_texts_are_not_taken_for_another_encoding(tmp_path, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        path = saved(tmp_path, f"a,x\n{name},1\n".encode(encoding))
        assert read_table(path).text("a") == [name], encoding


def test_windows_1252_that_is_also_valid_utf_16(tmp_path):
    table = read_table(saved(tmp_path, "Zürich,q".encode("cp1252")))
    assert table.columns == ["Zürich", "q"]


def test_other_encodings_are_said_or_named(tmp_path):
    notes = Notes()
    assert read_table(saved(tmp_path, "a\nCafé\n".encode("cp1252")), notes).text("a") == ["Café"]
    assert "Windows-1252" in notes.facts[0]
    path = saved(tmp_path, "a\nŁódź\n".encode("cp1250"))
    assert read_table(path, options=TableOptions(encoding="cp1250")).text("a") == ["Łódź"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,x\nu,1\n\nv,one\n", "line 4: 'x' is 'one'"),
        ('a,x\n"u\nu",1\nv,\n', "line 4: 'x' is empty"),
        ("a;x\n0,5;1.234\n0,25;2.000\n", "line 2: 'x' is '1.234'.*decimals or thousands"),
        ("a,b,c\n1,2,z\n3,4,x\n5,6,7\n", "no column 'x'. Its columns are 'a'"),
        ("a,x\nu,inf\n", "line 2: 'x' is 'inf'"),
        ("a;x\nu;1,5\nv;2,5\nw;2.5\n", "line 4: 'x' is '2.5'"),
        ("a,x\nu,1\nv,2,5\nw,3\n", "line 3, has 3 cells under 2"),
        ("a,x\nu,1,5\nv,2,5\n", "line 2, has 3 cells under 2"),
        ('"a","x"\n"u",1,5\n"v",2,5\n', "line 2, has 3 cells under 2"),
        ("a,x\n3,1,5\n7,2,5\n", "line 2, has 3 cells under 2"),
        ("a,x,b\nu,1,1\nv,2", "line 3, has 2 cells under 3"),
        ('x,a\n1,"u\n2,v\n3,w\n', "line 2: a quote"),
        ('x,a\n1,"u\n2,v\n3,"w\n', "line 2: a quote"),
        ('x,a\n1,"u\n2,v\n3,"w\n4,"z" ,\n', "line 2: a quote"),
        ("a,x,x\nu,1,2\n", "2 columns called 'x'"),
        ("a,y\nu,1\n", "no column 'x'. Its columns are 'a', 'y'"),
        (gzip.compress(b"a,x\nu,1\n", mtime=0)[:-6], "damaged"),
        ("a,x\nZürich,1\nBern,222\n".encode("cp850"), "not readable text"),
        ("a,x\n東京、,1\n大阪,2\n".encode("shift_jis"), "not readable text"),
        ("a,x\n".encode("utf-8-sig") + "Café,1\n".encode("cp1252"), "not readable text"),
        ("a,x\nu,1\n".encode("utf-16-le")[:-1], "not readable text"),
        (b"X\n\0\0\0\3\0\4\2\1\0\3\5\0\0\0\0\5UTF-8\0\0\3\x13\0", "not text"),
        (b"PAR1\x15 and no more", "damaged Parquet"),
        (b"PK\x03\x04 and no more", "cannot be read as a workbook"),
        (b"\x80\x04\x95\x05\0\0\0\0\0\0\0]\x94K\x01a.", "not text"),
    ],
)
def test_bad_tables_are_explained(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, content), expected=["x"]).numbers("x")


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="line 2, runs for more than 4 MiB"):
        read_table(saved(tmp_path, "a\n" + "x" * (limits.LONGEST_LINE + 1)))
    with pytest.raises(InputError, match="20,001 columns; the limit is 20,000"):
        read_table(saved(tmp_path, ",".join(f"x{j}" for j in range(20_001))))
    monkeypatch.setattr(limits, "machine_memory", lambda: 1e6)
    with pytest.raises(InputError, match="GB of memory"):
        read_table(saved(tmp_path, gzip.compress(b"a\n" * 10**6)))
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ZZ9000"] = "a"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="reaches to cell ZZ9000"):
        read_table(tmp_path / "far.xlsx")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_row_groups_are_joined_and_the_cells_stay_as_they_were(tmp_path, pack):
    x = np.arange(10.0)
    months = pd.period_range("2020-01", periods=10, freq="M")
    frame = pd.DataFrame({"x": x, "gaps": np.where(x == 4, np.nan, x), "a": months, "b": months})
    path = tmp_path / "groups.parquet"
    path.write_bytes(pack(frame.to_parquet(row_group_size=3)))
    table = read_table(path)
    table.numbers("x")[:] = 0
    np.testing.assert_array_equal(table.numbers("x"), x)
    np.testing.assert_array_equal(table.numbers("gaps", finite=False), frame["gaps"])
    assert table.text("a") == table.text("b") == list(map(str, months))


@pytest.mark.parametrize(
    ("kind", "odd"),
    [("int64", 7), ("int16", -3), ("int64", 2**40), ("uint64", 2**63 + 5), ("int32", None)],
)
def test_long_columns_of_whole_numbers_are_read_as_labels(tmp_path, kind, odd):
    ids = [*np.random.default_rng(0).integers(30_000, size=20_000).tolist(), odd]
    pq.write_table(
        pa.table({"id": pa.array(ids, kind), "y": ids[:1] * len(ids)}), tmp_path / "t.pq"
    )
    table = read_table(str(tmp_path / "t.pq"), Notes())
    assert table.text("id") == ["" if one is None else str(one) for one in ids]
    assert len(table.cells("id").labels()[1]) == len(set(ids))
