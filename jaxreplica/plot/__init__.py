"""Pictures of datasets. `curves`, `heat_map` and `draw` take and return matplotlib axes."""

from jaxreplica.plot.layout import draw, fill_figure
from jaxreplica.plot.lines import curves
from jaxreplica.plot.maps import heat_map

__all__ = ["curves", "draw", "fill_figure", "heat_map"]
