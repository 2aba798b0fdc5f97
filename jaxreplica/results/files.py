"""`save` and `load`, which choose a format by the suffix, and NetCDF through xarray."""

import io
import os
from pathlib import Path
from typing import Any

import xarray as xr

from jaxreplica._backend.atomic import check_writable, replacing
from jaxreplica.results.csv_reader import read_csv
from jaxreplica.results.csv_writer import write_csv
from jaxreplica.results.datasets import as_dataset, with_plain_types
from jaxreplica.results.metadata import HEADER, encode_header, encoded, mark_literals, restored
from jaxreplica.results.stores import is_store_name, read_store


def save(data: Any, path: str | os.PathLike[str]) -> None:
    """Write a result as NetCDF (`.nc`) or CSV (`.csv`).

    The file is written under a temporary name and renamed, so a failure leaves an older file as it was.

    Args:
        data: What a solve, a sweep or a search returned, or any dataset of numbers, booleans and text.
        path: Where to write. The suffix chooses the format.

    Raises:
        ValueError: The suffix is unknown, or the format cannot hold something in `data`.
        OSError: The file cannot be written.
    """
    dataset = with_plain_types(as_dataset(data))
    path = Path(path).expanduser()
    as_csv = _is_csv(path)
    with replacing(path) as temporary:
        if as_csv:
            with temporary.open("w", encoding="utf-8", newline="") as stream:
                write_csv(dataset, stream)
        else:
            write_netcdf(dataset, temporary)


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a saved result, also after xarray, pandas, R or a spreadsheet has saved it again, or open a store.

    Args:
        path: A `.nc` or `.csv` file, or a `.zarr` store.

    Returns:
        The dataset as it was saved, in memory. The fields of a store stay on disk, and are read as they are used.

    Raises:
        ValueError: The file is truncated, unfinished, damaged, ambiguous or from a later format. The message names
            the cause.
        OSError: The file cannot be opened.
    """
    path = Path(path).expanduser()
    read = read_store if is_store_name(path) else read_csv if _is_csv(path) else read_netcdf
    try:
        if read is not read_store:
            with path.open("rb") as stream:
                if not stream.read(1):
                    raise ValueError("it is empty")
        return read(path)
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read {path}: its metadata is damaged") from error


def check_destination(path: Path, *, numbers: int = 1) -> None:
    """Raise now what `save` would raise for this path and at least so many floats, before any work is spent."""
    check_writable(path, size=numbers * (len("nan,") if _is_csv(path) else 8))


def _is_csv(path: Path) -> bool:
    if is_store_name(path):
        raise ValueError(f"cannot write {path}: only a sweep streams to a Zarr store; save as .nc (NetCDF) or .csv")
    if path.suffix.lower() not in (".nc", ".csv"):
        raise ValueError(
            f"cannot tell the format of {path}: its name must end in .nc (NetCDF) or .csv (or .zarr for a sweep)"
        )
    return path.suffix.lower() == ".csv"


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
        stored = mark_literals(xr.load_dataset(path, decode_cf=False))
        data = xr.decode_cf(stored, decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False)).load()
    except (OSError, LookupError, RuntimeError, ValueError, TypeError) as error:
        raise ValueError("it is truncated or damaged, or is not a NetCDF file; copy or compute it again") from error
    return restored(data).drop_encoding()
