"""NetCDF files, through xarray."""

import io
from pathlib import Path

import xarray as xr

from jaxreplica.storage.attributes import encoded
from jaxreplica.storage.header import HEADER, encode_header, restored


def write_netcdf(data: xr.Dataset, path: Path) -> None:
    """Write a dataset of plain types as NetCDF-4."""
    # NetCDF lists coordinates in a space-separated string, so it cannot mark a name that holds a space.
    unmarked = [name for name in data.coords if name not in data.dims and str(name).split() != [name]]
    stored = encoded(data.reset_coords(unmarked).drop_encoding())
    stored.attrs[HEADER] = encode_header(coordinates=unmarked)
    # HDF5 can crash the interpreter when a write fails, as on a full disk, so it only ever writes to memory.
    image = io.BytesIO()
    stored.load()
    try:
        stored.to_netcdf(image, engine="h5netcdf")  # pyright: ignore[reportCallIssue, reportArgumentType]
    except (ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"NetCDF cannot hold this dataset ({error}); rename, convert or drop that part") from error
    path.write_bytes(image.getbuffer())


def read_netcdf(path: Path) -> xr.Dataset:
    """Read a whole file into memory and close it. It may be in the classic format, which R and SciPy write."""
    try:
        data = xr.load_dataset(path, decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False))
    except (OSError, LookupError, RuntimeError, ValueError, TypeError) as error:
        raise ValueError("it is truncated or damaged, or is not a NetCDF file; copy or compute it again") from error
    return restored(data).drop_encoding()
