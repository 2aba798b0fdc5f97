import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxreplica

SAMPLES = Path(__file__).parent / "samples"
AWKWARD = [np.nan, np.inf, -np.inf, 5e-324, 0.1 + 0.2, -1.7976931348623157e308]
TEXT = ["=1+1", "+x", "-x", "@x", "'quoted", " padded ", "", "nan", "1/2", 'a,"b";c', "two\r\nlines", "ε $x$"]

DATASETS = {
    "unsorted and repeated axes": xr.Dataset(
        {
            "energy": (("alpha", "temperature"), np.reshape(AWKWARD, (3, 2))),
            "stable": (("alpha", "temperature"), [[True, False]] * 3),
            "status": (("alpha", "temperature"), np.int32([[0, 1], [5, 6], [2, 99]]), {"flag_values": np.arange(7)}),
        },
        {"alpha": [2.0, 0.5, 2.0], "temperature": [0.3, 0.0], "label_noise": 0.1, "weights": "ising"},
        {"preset": "gibbs", "nested": {"none": None, "yes": True, "list": [1, 2.5]}},
    ),
    "scattered": xr.Dataset(
        {"energy": ("point", [1.0, 2.0, 3.0])}, {"alpha": ("point", [3.0, 1.0, 2.0]), "margin": ("point", [0, -1, 1.0])}
    ),
    "one point": xr.Dataset({"energy": 1.5, "converged": True}, {"alpha": 2.0}),
    "mixed dimensions": xr.Dataset(
        {
            "error": (("alpha", "realization"), [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]),
            "transposed": (("realization", "alpha"), np.float32([[0.1, 2], [3, 4], [5, 6]])),
            "mean": ("alpha", [0.2, np.nan]),
            "seed": np.int64(2**62 + 1),
        },
        {"alpha": [1.0, 2.0]},
    ),
    "text": xr.Dataset(
        {"kind": ("=axis", TEXT)},
        {"=axis": np.arange(len(TEXT)), "my width": 1.0},
        {"label": '=HYPERLINK("x"), ε\nnext'},
    ),
}


@pytest.mark.parametrize("suffix", [".nc", ".csv", ".CSV"])
@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_loads_back_identical(name, suffix, tmp_path):
    data = DATASETS[name]
    before = data.copy(deep=True)
    jaxreplica.save(data, tmp_path / f"r{suffix}")
    loaded = jaxreplica.load(str(tmp_path / f"r{suffix}"))
    xr.testing.assert_identical(loaded, before)
    xr.testing.assert_identical(data, before)
    for key, variable in data.variables.items():
        assert variable.dtype.kind == "U" or loaded[key].dtype == variable.dtype
    assert [path.name for path in tmp_path.iterdir()] == [f"r{suffix}"]


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_files_of_format_1_still_load(suffix):
    data = jaxreplica.load(SAMPLES / f"format-1{suffix}")
    assert data.attrs["preset"] == "gibbs"
    assert data.sizes == {"alpha": 3, "temperature": 2}
    assert data["label_noise"] == 0.1
    assert data["generalization_error"].sel(alpha=2, temperature=0.5) == 0.3303788953726898
    assert data["replicon"].sel(alpha=20, temperature=0) == -np.inf
    assert data["stable"].values.tolist() == [[True, True], [True, True], [False, True]]


def test_no_text_in_a_csv_can_run_as_a_formula(tmp_path):
    jaxreplica.save(DATASETS["text"], tmp_path / "r.csv")
    with (tmp_path / "r.csv").open(encoding="utf-8", newline="") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_other_tools_read_the_files_and_find_the_status_names(tmp_path):
    data = DATASETS["unsorted and repeated axes"]
    jaxreplica.save(data, tmp_path / "r.csv")
    table = pd.read_csv(tmp_path / "r.csv")
    np.testing.assert_allclose(table["energy"][[0, 1, 2, 4]], [np.nan, np.inf, -np.inf, 0.3])
    assert table["status"][2] == "no such student"

    jaxreplica.save(data, tmp_path / "r.nc")
    plain = xr.load_dataset(tmp_path / "r.nc")
    assert plain.attrs["preset"] == "gibbs"
    assert json.loads(plain.attrs["jaxreplica"])["status_names"][5] == "no such student"


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_files_of_format_2_still_load(suffix):
    expected = jaxreplica.load(SAMPLES / "format-1.nc").assign_attrs(nested={"none": None}, range=[0.5, 20.0])
    expected["energy"].attrs = {"scale_factor": 2.0, "checked": True}
    expected["note"] = "alpha", np.array(["NA", np.nan, "señal;=1"], object)
    xr.testing.assert_identical(jaxreplica.load(SAMPLES / f"format-2{suffix}"), expected)
