"""Pictures of results. Each function takes and returns matplotlib axes, and `COLOURS` is their palette."""

from jaxreplica.plot.axes import COLOURS
from jaxreplica.plot.comparisons import measurements
from jaxreplica.plot.phases import branches, phase_diagram
from jaxreplica.plot.searches import potentials, thresholds
from jaxreplica.plot.sweeps import curves, draw, error_bars, fill_figure, heat_map, overlap_function

__all__ = [
    "COLOURS",
    "branches",
    "curves",
    "draw",
    "error_bars",
    "fill_figure",
    "heat_map",
    "measurements",
    "overlap_function",
    "phase_diagram",
    "potentials",
    "thresholds",
]
