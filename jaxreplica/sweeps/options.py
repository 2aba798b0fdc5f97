"""The settings of a sweep."""

from dataclasses import dataclass, field

from jaxreplica.solver import Solver


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """Everything about a sweep that is not an axis.

    Attributes:
        solver: Tolerance, quadrature and limits, as for `solve`.
        branch: Which solution to report where there are several, as for `solve`.
        label: A name for the model, kept in the dataset's attributes and shown on plots.
        progress: Whether work that lasts over two seconds shows a bar on stderr.
        tile_size: How many points are solved in step. The default suits the device.
        workers: How many threads feed the device. The default is one for each CPU core, or two for a GPU.
    """

    solver: Solver = field(default_factory=Solver)
    branch: str = "dominant"
    label: str | None = None
    progress: bool = True
    tile_size: int | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.solver, Solver):
            raise TypeError(f"solver is {self.solver!r}, but must be a jaxreplica.Solver")
        if not isinstance(self.label, str | None):
            raise TypeError(f"label is {self.label!r}, but must be text")
        for name in ("tile_size", "workers"):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < 1):
                raise ValueError(f"{name} is {value!r}, but must be a whole number of at least 1")
