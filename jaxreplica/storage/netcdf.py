"""NetCDF-4 files, through h5netcdf."""

import io
from pathlib import Path

import xarray as xr

from jaxreplica.storage.header import decode_header, encode_header

_HEADER = "jaxreplica"


def write_netcdf(data: xr.Dataset, path: Path) -> None:
    """Write `data`, with its attributes in one JSON attribute and the textual ones also in the open."""
    # NetCDF lists coordinates in a space-separated string, so it cannot mark a name that holds a space.
    unmarked = [name for name in data.coords if name not in data.dims and len(str(name).split()) > 1]
    stored = data.reset_coords(unmarked).drop_encoding()
    stored.attrs = {name: value for name, value in data.attrs.items() if isinstance(value, str)}
    stored.attrs[_HEADER] = encode_header(data, coordinates=unmarked)
    # HDF5 can crash the interpreter when a write fails, as on a full disk, so it only ever writes to memory.
    image = io.BytesIO()
    stored.to_netcdf(image, engine="h5netcdf")  # pyright: ignore[reportCallIssue, reportArgumentType]
    path.write_bytes(image.getbuffer())


def read_netcdf(path: Path) -> xr.Dataset:
    """Read a whole file into memory and close it."""
    try:
        data = xr.load_dataset(path, engine="h5netcdf", phony_dims="access")
    except (OSError, KeyError, RuntimeError) as error:
        cause = "it is truncated" if "truncated" in str(error) else "it is damaged, or is not a NetCDF-4 file"
        raise ValueError(f"{cause}; copy or compute it again") from error
    if _HEADER not in data.attrs:
        raise ValueError("jaxreplica did not write it; open it with xarray.open_dataset")
    header = decode_header(data.attrs[_HEADER])
    data.attrs = header["attributes"]
    return data.set_coords([name for name in header["coordinates"] if name in data]).drop_encoding()
