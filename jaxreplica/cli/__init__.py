"""The `jaxreplica` command."""

from jaxreplica.cli.entry import main, run

__all__ = ["main", "run"]
