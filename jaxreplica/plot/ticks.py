"""The labels of logarithmic axes."""

from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter


class _Decimals(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def write_out_decades(ax: Axes) -> None:
    """Label moderate decades 0.1, 1, 10. Powers of ten read no better, and typesetting them doubles the time."""
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "log" and low > 1e-4 and high < 1e5:
            axis.set(major_formatter=_Decimals(), minor_formatter=_Decimals())
