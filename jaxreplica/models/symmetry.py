"""How far replica symmetry may break."""

from typing import Any

import equinox as eqx
import numpy as np

MOST_STEPS = 10


def _steps(steps: Any) -> int | str:
    """Files and the command line give a number of steps as text."""
    if isinstance(steps, str | int | np.integer) and not isinstance(steps, bool):
        if steps == "full":
            return "full"
        if str(steps) in map(str, range(MOST_STEPS + 1)):
            return int(steps)
    raise ValueError(f"rsb must be 'full' or one whole number in [0, {MOST_STEPS}], got {steps!r:.60}")


class RSB(eqx.Module):
    """The package's own theories, with this much replica symmetry breaking. Give it to `Model(ansatz=)`.

    Attributes:
        steps: 0 is the replica-symmetric theory of the lectures, k allows up to k steps, and "full" their continuous
            limit, which is the equilibrium.
    """

    steps: int | str = eqx.field(static=True, converter=_steps)
