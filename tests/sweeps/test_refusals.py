import math

import jax
import numpy as np
import pytest
import xarray as xr

from jaxreplica import SweepOptions, preset, sweep

pytestmark = pytest.mark.symmetric

MANY = np.linspace(0, 0.5, 10_000)


def along(dim, values, **coords):
    return xr.DataArray(values, dims=dim, coords=coords)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"alpha": [1, -2]}, r"alpha.*\[0, inf\).*-2"),
        ({"alpha": 1, "temperature": [0.1, np.nan]}, "temperature.*nan"),
        ({"alpha": 1, "label_noise": [0.1, 0.7]}, r"label_noise.*\[0, 0.5\].*0.7"),
        ({"alpha": []}, "alpha is empty"),
        ({"alpha": 1, "temprature": 1}, "did you mean temperature"),
        ({"temperature": 1}, "needs numbers for alpha"),
        ({"alpha": 1, "temperature": "hot"}, "temperature.*hot"),
        ({"alpha": [1, None]}, "real numbers"),
        ({"alpha": [1j]}, "real numbers"),
        ({"alpha": [1, [2, 3]]}, "flat list"),
        ({"alpha": np.ones((2, 2))}, "name its dimensions"),
        ({"alpha": 1, "branch": "informed"}, r"SweepOptions\(branch="),
        ({"alpha": along("point", [1, 2]), "margin": along("point", [1])}, "margin has 1 values along 'point'"),
        ({"alpha": along("n", [1, 2], n=[0, 1]), "margin": along("n", [1, 2], n=[1, 0])}, "disagree on .* 'n'"),
        ({"alpha": along("margin", [1, 2]), "margin": 1}, "rename the dimension"),
        ({"alpha": along("energy", [1, 2])}, "energy is a field"),
        ({"alpha": MANY, "temperature": MANY, "label_noise": MANY}, "1,000,000,000,000 points.*GB.*store="),
        ({"alpha": range(10**12)}, "1,000,000,000,000 points"),
        ({"alpha": np.broadcast_to(1, 10**12)}, "1,000,000,000,000 points"),
    ],
)
def test_bad_axes_are_refused_by_name(axes, message):
    with pytest.raises(ValueError, match=message):
        sweep("gibbs", **axes)


def test_what_cannot_be_swept_is_refused():
    with pytest.raises(ValueError, match="did you mean gibbs"):
        sweep("gibs", alpha=1)
    with pytest.raises(ValueError, match="only axis is alpha; to vary temperature"):
        sweep(preset("gibbs"), alpha=1, temperature=[1, 2])
    with pytest.raises(ValueError, match="width"):
        sweep(lambda width: preset("gibbs"), alpha=1, widht=1)
    with pytest.raises(TypeError, match="must return a model"):
        sweep(lambda: 3.0, alpha=1)
    with pytest.raises(TypeError, match=r"use jax\.numpy"):
        sweep(lambda x: preset("gibbs", temperature=math.exp(x)), alpha=1, x=[1, 2])
    with pytest.raises(TypeError, match="a preset's name, a model or a function"):
        sweep(None, alpha=1)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="tile_size is 0"):
        SweepOptions(tile_size=0)
    for store in ("results.nc", "s3://bucket/r.zarr", ""):
        with pytest.raises(ValueError, match=r"a local path that ends in \.zarr"):
            SweepOptions(store=store)
    for devices in ([], jax.devices() * 2):
        with pytest.raises(ValueError, match="one or more different devices"):
            SweepOptions(devices=devices)
    with pytest.raises(TypeError, match="a list of JAX devices"):
        SweepOptions(devices=4)
    with pytest.raises(TypeError, match=r"must be a dask\.distributed\.Client"):
        SweepOptions(client="tcp://127.0.0.1:8786")
    with pytest.raises(ValueError, match="did you mean informed"):
        sweep("gibbs", alpha=1, options=SweepOptions(branch="informd"))
    with pytest.raises(TypeError, match="SweepOptions"):
        sweep("gibbs", alpha=1, options={"progress": False})
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="64-bit"):
        sweep("gibbs", alpha=1)
