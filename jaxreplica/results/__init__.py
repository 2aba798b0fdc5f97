"""Results as datasets, and datasets to files and back."""

from jaxreplica.results.csv_writer import write_csv
from jaxreplica.results.datasets import AbstractStorable, as_dataset, make_dataset, named_arrays
from jaxreplica.results.files import check_destination, load, save
from jaxreplica.results.metadata import package_version
from jaxreplica.results.stores import StoreWriter, is_store_name

__all__ = [
    "AbstractStorable",
    "StoreWriter",
    "as_dataset",
    "check_destination",
    "is_store_name",
    "load",
    "make_dataset",
    "named_arrays",
    "package_version",
    "save",
    "write_csv",
]
