import csv
import io
from pathlib import Path

import pytest
import xarray as xr

import jaxreplica

SAMPLE = Path(__file__).parent / "samples" / "format-1.csv"
NAMES, *ROWS = csv.reader(SAMPLE.read_text().splitlines())


def resaved(rows, *, encoding="utf-8", **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue().encode(encoding)


def with_cell(row, name, text):
    rows = [list(cells) for cells in ROWS]
    rows[row][NAMES.index(name)] = text
    return resaved([NAMES, *rows])


def mapped(change):
    return [NAMES, *([*map(change, row[:-1]), row[-1]] for row in ROWS)]


COMMAS = mapped(lambda cell: cell.replace(".", ","))
SAME = {
    "semicolons and decimal commas": resaved(COMMAS, delimiter=";", encoding="utf-8-sig"),
    "quoted decimal commas": resaved(COMMAS),
    "one decimal comma": with_cell(0, "alpha", "0,5"),
    "tabs in UTF-16": resaved([NAMES, *ROWS], delimiter="\t", encoding="utf-16"),
    "blank rows and a title": resaved([["Résultats"], [], NAMES, [""] * 9, *ROWS, [], [""] * 23], encoding="cp1252"),
    "old Mac line ends": resaved([NAMES, *ROWS], lineterminator="\r"),
    "everything quoted": resaved([NAMES, *ROWS], quoting=csv.QUOTE_ALL),
    "capitals": resaved(mapped(str.upper)),
    "German booleans": resaved(mapped(lambda cell: {"true": "WAHR", "false": "FALSCH"}.get(cell, cell))),
    "blank for NaN": resaved(mapped(lambda cell: "" if cell == "nan" else cell)),
    "sorted rows": resaved([NAMES, *sorted(ROWS, key=lambda row: row[3])]),
    "moved and added columns": resaved([["note", *row[::-1]] for row in (NAMES, *ROWS)]),
    "infinity retyped as text": with_cell(4, "replicon", "'-inf"),
}
REFUSED = {
    "line 6: '#NAME.' in the column 'replicon'.*-inf": with_cell(4, "replicon", "#NAME?"),
    "line 3: '1,234' in the column 'energy'.*decimals or thousands": with_cell(1, "energy", "1,234"),
    "line 2: '05-Jan' in the column 'alpha' is not a number": with_cell(0, "alpha", "05-Jan"),
    "line 2: '' in the column 'alpha' is not a number": with_cell(0, "alpha", ""),
    "line 3: 'alpha' is 0.6, but 0.5": with_cell(1, "alpha", "0.6"),
    "'maybe' in the column 'stable'": with_cell(1, "stable", "maybe"),
    "'done' in the column 'status' is not one of: converged": with_cell(1, "status", "done"),
    "no row has jaxreplica_row 2": with_cell(1, "jaxreplica_row", "1"),
    "5 rows where 6 were written": resaved([NAMES, *ROWS[:2], *ROWS[3:]]),
    "column 'alpha' is missing": resaved([row[1:] for row in (NAMES, *ROWS)]),
    "decimal commas unquoted": "\n".join(",".join(row) for row in COMMAS).encode(),
    "not split by commas": resaved([[line] for line in SAMPLE.read_text().splitlines()], delimiter=":", quoting=1),
    "workbook": b"PK\x03\x04 and so on",
}


@pytest.mark.parametrize("change", SAME)
def test_a_csv_saved_again_loads_the_same(change, tmp_path):
    (tmp_path / "r.csv").write_bytes(SAME[change])
    xr.testing.assert_identical(jaxreplica.load(tmp_path / "r.csv"), jaxreplica.load(SAMPLE.with_suffix(".nc")))


def test_the_other_cells_settle_whether_a_mark_is_decimal(tmp_path):
    rows = [list(row) for row in COMMAS]
    rows[1][NAMES.index("energy")] = "1,234"
    (tmp_path / "r.csv").write_bytes(resaved(rows, delimiter=";"))
    assert jaxreplica.load(tmp_path / "r.csv")["energy"][0, 0] == 1.234
    rows[1][NAMES.index("energy")] = "1.234"
    (tmp_path / "r.csv").write_bytes(resaved(rows, delimiter=";"))
    with pytest.raises(ValueError, match="decimals or thousands"):
        jaxreplica.load(tmp_path / "r.csv")


@pytest.mark.parametrize("cause", REFUSED)
def test_a_csv_that_lost_its_meaning_names_the_cause(cause, tmp_path):
    (tmp_path / "r.csv").write_bytes(REFUSED[cause])
    with pytest.raises(ValueError, match=cause):
        jaxreplica.load(tmp_path / "r.csv")
