"""Datasets to files and back."""

from jaxreplica.storage.atomic import check_writable, replacing
from jaxreplica.storage.csv_writer import write_csv
from jaxreplica.storage.files import AbstractStorable, check_destination, load, save
from jaxreplica.storage.header import package_version

__all__ = [
    "AbstractStorable",
    "check_destination",
    "check_writable",
    "load",
    "package_version",
    "replacing",
    "save",
    "write_csv",
]
