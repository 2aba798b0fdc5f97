"""Results as datasets, and datasets to files and back."""

from jaxreplica._backend.atomic import check_writable, replacing
from jaxreplica.results.csv_writer import write_csv
from jaxreplica.results.datasets import AbstractStorable, as_dataset, flat_values, make_dataset, named_arrays
from jaxreplica.results.files import check_destination, load, save
from jaxreplica.results.metadata import package_version
from jaxreplica.results.stores import StoreWriter, is_store_name

__all__ = [
    "AbstractStorable",
    "StoreWriter",
    "as_dataset",
    "check_destination",
    "check_writable",
    "flat_values",
    "is_store_name",
    "load",
    "make_dataset",
    "named_arrays",
    "package_version",
    "replacing",
    "save",
    "write_csv",
]
