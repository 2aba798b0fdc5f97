"""How a solve ended."""

import enum
from typing import Any

import numpy as np


class Status(enum.IntEnum):
    """How a solve ended. Files store these numbers, so members are only ever appended."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    SINGULAR = 2
    NOT_FINITE = 3
    INACCURATE_QUADRATURE = 4
    NO_SUCH_STUDENT = 5
    INVALID_PARAMETER = 6
    SYMMETRY_BROKEN = 7

    @property
    def label(self) -> str:
        """The status in plain words."""
        return self.name.lower().replace("_", " ")

    @property
    def advice(self) -> str:
        """What the status means, and what to try."""
        return _ADVICE[self]


def flag_attributes(dtype: Any) -> dict[str, Any]:
    """The attributes that explain a variable of statuses in a file, by the CF conventions."""
    return {
        "flag_values": np.array(list(Status), dtype),
        "flag_meanings": " ".join(status.name.lower() for status in Status),
    }


_ADVICE = {
    Status.CONVERGED: "The point is solved, and a finer quadrature confirms it.",
    Status.ITERATION_LIMIT: "Newton's method did not settle: raise Solver(max_iterations=), or move the point "
    "slightly.",
    Status.SINGULAR: "The equations are degenerate here, as at a transition: move the point slightly. In Python, "
    "check that your own potential has one best student.",
    Status.NOT_FINITE: "The free energy overflowed or gave NaN: keep parameters within the documented range. In "
    "Python, write your own potential with stable functions such as softplus.",
    Status.INACCURATE_QUADRATURE: "A finer quadrature gives another answer: raise Solver(nodes=), or move away from a "
    "transition. In Python, Potential(kinks=) can point to a sharp feature of your own potential.",
    Status.NO_SUCH_STUDENT: "No weight vector meets the rule's constraints on this many examples.",
    Status.INVALID_PARAMETER: "A parameter is NaN or outside its range.",
    Status.SYMMETRY_BROKEN: "The replica-symmetric solution is wrong here, and this state has no broken theory: for "
    "the symmetric approximation, give rsb=0.",
}
