"""Datasets to files and back."""

from jaxreplica.storage.atomic import check_writable, replacing
from jaxreplica.storage.blocks import flat_values
from jaxreplica.storage.csv_writer import write_csv
from jaxreplica.storage.files import check_destination, load, save
from jaxreplica.storage.header import package_version
from jaxreplica.storage.results import AbstractStorable, as_dataset
from jaxreplica.storage.zarr_reader import is_store_name
from jaxreplica.storage.zarr_writer import StoreWriter

__all__ = [
    "AbstractStorable",
    "StoreWriter",
    "as_dataset",
    "check_destination",
    "check_writable",
    "flat_values",
    "is_store_name",
    "load",
    "package_version",
    "replacing",
    "save",
    "write_csv",
]
