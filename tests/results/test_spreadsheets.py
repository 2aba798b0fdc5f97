import csv
import io
import re
import tracemalloc
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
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
    "a title in Japanese": resaved([["結果、表"], NAMES, *ROWS], encoding="cp932"),
    "spaces and spare separators": "\n".join(
        [SAMPLE.read_text().replace(",\n", " , ,,\n"), "  ", ",,,", "\x1a"]
    ).encode(),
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
    "'WAHR' in the column 'stable'.*translated": resaved(mapped(lambda cell: {"true": "WAHR"}.get(cell, cell))),
    "line 3 has more cells": resaved([NAMES, ROWS[0], [*ROWS[1], *"x" * 20], *ROWS[2:]]),
    "escaped by backslashes; in R": resaved([NAMES, *ROWS], delimiter="\t", doublequote=False, escapechar="\\"),
    "joined to another": resaved([NAMES, *ROWS, NAMES, *ROWS]),
    "7 rows where 6 were written": resaved([NAMES, *ROWS, ROWS[1]]),
    "too short for the 2,000,000,000,000 rows": SAMPLE.read_bytes().replace(b'alpha"":3', b'alpha"":1000000000000'),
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


LABELS = ["NA", "null", "señal €", "TRUE", "Jan 5", "a;=1+1", "a;'=b", "x\r=1+1", "1e3", ""]
LABELLED = xr.Dataset(
    {
        "replicon": ("my run", [-np.inf, np.nan, 1.234, *[0.5] * 7]),
        "note": ("my run", np.array([np.nan, *LABELS[:-1]], object)),
        "stable": ("my run", [True, False] * 5),
    },
    {"my run": LABELS, "capacity": ("my run", [np.nan, *[2.0] * 9]), "2nd": np.nan},
    {"label": "ε;=1+1"},
)


@pytest.fixture
def labelled(tmp_path):
    jaxreplica.save(LABELLED, tmp_path / "r.csv")
    return tmp_path / "r.csv"


def rows_of(path, **dialect):
    return list(csv.reader(io.StringIO(path.read_bytes().decode(), newline=""), **dialect))


@pytest.mark.parametrize("settings", [{}, {"sep": ";", "decimal": ",", "encoding": "cp1252"}, {"na_rep": "NA"}])
def test_labels_and_missing_values_survive_pandas(settings, labelled):
    pd.read_csv(labelled).to_csv(labelled, lineterminator="\r\n", **settings)
    xr.testing.assert_identical(jaxreplica.load(labelled), LABELLED)


def test_labels_and_missing_values_survive_what_r_does(labelled):
    names, *rows = rows_of(labelled)
    spelling = {"nan": "NA", "": "NA", "-inf": "-Inf", "true": "TRUE", "false": "FALSE", "10": "1e+01"}
    names = [re.sub(r"\W", ".", name if name[0].isalpha() else f"X{name}") for name in names]
    rows = [[number, *(spelling.get(cell, cell) for cell in row)] for number, row in enumerate(rows, 1)]
    labelled.write_bytes(resaved([["", *names], *rows]))
    xr.testing.assert_identical(jaxreplica.load(labelled), LABELLED)


def test_decomposed_accents_and_no_break_spaces_are_undone(labelled):
    text = unicodedata.normalize("NFD", labelled.read_bytes().decode())
    labelled.write_bytes(text.replace(" ", "\xa0").encode())
    xr.testing.assert_identical(jaxreplica.load(labelled), LABELLED)


@pytest.mark.parametrize("separator", ",;\t")
def test_no_separator_or_line_end_lays_a_formula_bare(separator, labelled):
    assert len(rows_of(labelled)) == 1 + len(LABELS)
    text = labelled.read_bytes().decode()
    assert '"x\r=1+1"' in text
    cells = [
        cell for row in csv.reader([text.replace("\r", "").replace("\n", "")], delimiter=separator) for cell in row
    ]
    assert not [cell for cell in cells if cell.startswith("=")]


def test_excels_error_is_minus_infinity_only_where_that_was_written(labelled):
    labelled.write_bytes(labelled.read_bytes().replace(b"-inf,", b"#NAME?,"))
    xr.testing.assert_identical(jaxreplica.load(labelled), LABELLED)
    labelled.write_bytes(labelled.read_bytes().replace(b"1.234", b"#NAME?"))
    with pytest.raises(ValueError, match=r"line 2: '#NAME.' in the column 'replicon'"):
        jaxreplica.load(labelled)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.encode("ascii", "replace"),
        lambda text: text.encode().decode("cp1252").encode(),
        lambda text: text.encode("mac_roman"),
        lambda text: text.replace("Jan", "Янв").replace("ñ", "с").replace("€", "Ђ").encode("cp1251"),
    ],
    ids=["question marks", "opened as ANSI", "another code page", "new letters"],
)
def test_text_that_an_encoding_spoilt_is_never_read_as_other_text(change, labelled):
    labelled.write_bytes(change(labelled.read_bytes().decode()))
    with pytest.raises(ValueError, match=r"encoding.*as UTF-8"):
        jaxreplica.load(labelled)


def test_random_labels_come_back_from_each_unicode_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxreplica.results.csv_reader._SAMPLE_BYTES", 64)
    monkeypatch.setattr("jaxreplica.results.csv_reader._CELLS_AT_ONCE", 40)
    random, path = np.random.default_rng(0), tmp_path / "r.csv"
    letters = list("αεΔ光Дée\u0301👩✅§±≤²ab 1.=-€\x1b\t\r\n\"',;|")
    for encoding in ["utf-8", "utf-8", "utf-8-sig", "utf-16"] * 10:
        labels = ["".join(random.choice(letters, random.integers(8))) for _ in range(12)]
        data = xr.Dataset({"kind": (("a", "b"), np.reshape(labels, (3, 4)))}, {"b": labels[:4]})
        jaxreplica.save(data, path)
        names, *rows = rows_of(path)
        path.write_bytes(resaved([names, *rows[::-1]], encoding=encoding))
        xr.testing.assert_identical(jaxreplica.load(path), data)


def test_metadata_that_a_spreadsheet_cut_is_named(tmp_path):
    jaxreplica.save(xr.Dataset({"energy": 1.0}, attrs={"notes": "x" * 40_000}), tmp_path / "r.csv")
    (tmp_path / "r.csv").write_bytes(resaved([[cell[:32_767] for cell in row] for row in rows_of(tmp_path / "r.csv")]))
    with pytest.raises(ValueError, match="spreadsheet cut its metadata"):
        jaxreplica.load(tmp_path / "r.csv")


def test_loading_takes_memory_in_proportion_to_the_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxreplica.results.csv_reader._SAMPLE_BYTES", 2**12)
    monkeypatch.setattr("jaxreplica.results.csv_reader._CELLS_AT_ONCE", 2**13)
    values = np.random.default_rng(0).random((8, 200, 200))
    data = xr.Dataset({f"field_{i}": (("a", "b"), field) for i, field in enumerate(values)}, {"a": values[0, 0]})
    jaxreplica.save(data, tmp_path / "r.csv")
    jaxreplica.load(SAMPLE)
    tracemalloc.start()
    try:
        loaded = jaxreplica.load(tmp_path / "r.csv")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    xr.testing.assert_identical(loaded, data)
    assert peak < 2.5 * data.nbytes
