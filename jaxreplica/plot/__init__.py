"""Pictures of results. `curves`, `heat_map`, `draw` and `potentials` take and return matplotlib axes."""

from jaxreplica.plot.layout import draw, fill_figure
from jaxreplica.plot.lines import curves
from jaxreplica.plot.maps import heat_map
from jaxreplica.plot.phases import branches, phase_diagram
from jaxreplica.plot.points import error_bars
from jaxreplica.plot.schedules import thresholds
from jaxreplica.plot.shapes import potentials

__all__ = [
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
