"""`save` and `load`: the choice of a format by the suffix."""

import os
from pathlib import Path
from typing import Any

import xarray as xr

from jaxreplica.storage.atomic import check_writable, replacing
from jaxreplica.storage.csv_reader import read_csv
from jaxreplica.storage.csv_writer import write_csv
from jaxreplica.storage.netcdf import read_netcdf, write_netcdf
from jaxreplica.storage.results import as_dataset, with_plain_types
from jaxreplica.storage.zarr_reader import is_store_name, read_store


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
