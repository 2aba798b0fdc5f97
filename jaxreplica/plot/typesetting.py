"""Keeping plots away from LaTeX, which can set neither our Greek letters nor a user's label as it stands."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Arguments = ParamSpec("Arguments")

NO_TEX: dict[Any, Any] = {"text.usetex": False}


def without_tex(draw: "Callable[Arguments, Axes]") -> "Callable[Arguments, Axes]":
    """Let matplotlib itself set the text of the axes that a function draws on, whatever `text.usetex` says."""

    @functools.wraps(draw)
    def drawing(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> "Axes":
        import matplotlib

        if not matplotlib.rcParams["text.usetex"]:
            return draw(*arguments, **keywords)
        with matplotlib.rc_context(NO_TEX):
            ax = draw(*arguments, **keywords)
        for panel in (ax, *(drawn.colorbar.ax for drawn in ax.collections if drawn.colorbar)):
            _set_plainly(panel)
        return ax

    return drawing


def _set_plainly(ax: "Axes") -> None:
    """The texts that were there before the drawing, and the ticks, from the first of which later ones are copied."""
    texts = [ax.title]
    for axis in (ax.xaxis, ax.yaxis):
        ticks = (*axis.majorTicks, *axis.minorTicks)
        texts += [axis.label, axis.offsetText, *(text for tick in ticks for text in (tick.label1, tick.label2))]
    for text in texts:
        text.set_usetex(False)
