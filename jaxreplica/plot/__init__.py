"""Pictures of results. Each function takes and returns matplotlib axes, and `COLOURS` is their palette."""

from jaxreplica.plot.layout import draw, fill_figure
from jaxreplica.plot.lines import COLOURS, curves
from jaxreplica.plot.maps import heat_map
from jaxreplica.plot.phases import branches, phase_diagram
from jaxreplica.plot.points import error_bars
from jaxreplica.plot.schedules import thresholds
from jaxreplica.plot.shapes import potentials

__all__ = [
    "COLOURS",
    "branches",
    "curves",
    "draw",
    "error_bars",
    "fill_figure",
    "heat_map",
    "phase_diagram",
    "potentials",
    "thresholds",
]
