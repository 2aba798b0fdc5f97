"""One theory of a model with α left free, seen from the host."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np

from jaxreplica.models import Ising
from jaxreplica.numerics.status import Status
from jaxreplica.phases import programs
from jaxreplica.phases.continuation import Node
from jaxreplica.phases.minima import SCAN, lowest
from jaxreplica.phases.pieces import State
from jaxreplica.theory.annealed import AnnealedTheory
from jaxreplica.theory.base import AbstractTheory, Observables
from jaxreplica.theory.entropic import has_ising_teacher, ising_bound
from jaxreplica.theory.ground_state import GroundState
from jaxreplica.theory.ising import Frozen
from jaxreplica.theory.replica_symmetric import AbstractSymmetric

_TOLERANCE = 1e-7  # how far a finer quadrature may move a solution
_ising_bound = jax.jit(ising_bound, static_argnums=1)


def score_of(fields: Observables, *, cold: bool) -> float:
    """φ, or at T = 0 the entropy less the energy."""
    return float(np.nan_to_num(fields.entropy) - fields.energy) if cold else float(fields.free_entropy)  # pyright: ignore


class Sheet:
    """A theory's equations over a window of α. A place is the theory's coordinates, followed by ln α.

    Except for Ising weights, the first coordinate is atanh R and the second belongs to q or x.

    Attributes:
        theory: At any α.
        window: The least and the greatest α to which its curves are followed.
        temperature: The model's.
        freezes: Whether a negative entropy rules a solution out.
    """

    def __init__(
        self,
        theory: AbstractSymmetric | AnnealedTheory | Frozen | GroundState,
        window: tuple[float, float],
        temperature: float,
        *,
        freezes: bool = False,
    ) -> None:
        self.theory, self.window, self.temperature, self.freezes = theory, window, temperature, freezes
        self.ising = not isinstance(theory, GroundState) and isinstance(theory.weights, Ising)
        self.phase = "frozen" if isinstance(theory, Frozen) else "ordinary"
        self._binary = not isinstance(theory, GroundState) and has_ising_teacher(theory.teacher, theory.weights)
        self._explicit = isinstance(theory, AbstractSymmetric) and not self.ising
        self._linearise = programs.bind(programs.linearise, theory)
        self._observe = programs.bind(programs.observe, theory)
        self._scan = programs.bind(programs.scan_self_overlap, theory)
        self._overlap = functools.partial(programs.ising_overlap, binary_teacher=self._binary)

    def equations(self, place: np.ndarray, fineness: float = programs.FINENESS) -> tuple[np.ndarray, np.ndarray]:
        """The residual and its Jacobian."""
        both = np.asarray(self._linearise(place, np.float64(fineness)))
        return both[:, -1], both[:, :-1]

    def depth(self, place: np.ndarray) -> float:
        """How far the coordinates are from those at which the theory loses its digits."""
        if isinstance(self.theory, AnnealedTheory):
            return 22.0 - abs(place[0])
        if self.ising:
            return float(np.min(np.asarray(_ising_bound(place[:2], self._binary)) - [place[0], abs(place[1])]))
        if isinstance(self.theory, GroundState):
            return min(25.0 - abs(place[0]), 60.0 - abs(place[1]))
        return min(25.0 - abs(place[0]), 8.0 - place[1])

    def room(self, place: np.ndarray) -> float:
        """Positive where curves are followed. They overshoot `existence` a little, so that its root is bracketed."""
        level, (low, high) = place[-1], np.log(self.window)
        melting = self._coldest - place[2] + 1e-3 if self.phase == "frozen" else math.inf
        return min(self.depth(place), level - low, high - level, melting)

    @functools.cached_property
    def _coldest(self) -> float:
        return -math.log(max(self.temperature, 1e-14))

    def fields(self, place: np.ndarray) -> Observables:
        """The fields at a solution."""
        return Observables(*np.asarray(self._observe(place[:-1], np.exp(place[-1]))).tolist())

    def existence(self, node: Node) -> float:
        """Negative where a liquid has no entropy left, or where a frozen state has melted."""
        if self.phase == "frozen":
            return self._coldest - node.place[2]
        return float(self.fields(node.place).entropy) if self.freezes else 1.0  # pyright: ignore[reportArgumentType]

    def firmness(self, node: Node) -> float:
        """Positive on stable solutions, whose residuals fall as their unknowns grow. It changes sign at a fold."""
        return float(np.linalg.det(-node.jacobian[:, :-1]))

    def _values(self, place: np.ndarray, odds: np.ndarray) -> np.ndarray:
        return np.asarray(self._scan(np.tanh(place[0]), np.cosh(place[0]) ** -2, np.exp(place[-1]), odds))

    def _own_scan(self, place: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """φ at a solution, and a scan in q at its R that has the solution among its points."""
        odds, index = SCAN.copy(), np.argmin(np.abs(SCAN - 2 * place[1]))
        odds[index] = 2 * place[1]
        values = self._values(place, odds)
        return values[index], odds, values

    def unrivalled(self, node: Node) -> bool:
        """For a firm solution, whether it is a minimum in q at its R: the least one, where φ(q, R) is explicit."""
        if isinstance(self.theory, AnnealedTheory):
            return True
        if self.ising:
            _, by_noise, by_signal = np.asarray(self._overlap(node.place[:2]))
            fields = self.fields(node.place)
            # Only a replica-symmetric liquid outlives its entropy, as the state at which algorithms stop.
            artefact = fields.entropy < -1e-9 and fields.replicon < -1e-6  # pyright: ignore[reportOperatorIssue]
            return bool(node.jacobian[0, :2] @ [by_signal, -by_noise] < 0) and not artefact
        if not node.jacobian[1, 1] < 0 or not self._explicit:
            return bool(node.jacobian[1, 1] < 0)
        own, odds, values = self._own_scan(node.place)
        least, _ = lowest(functools.partial(self._values, node.place), odds, values, known=own)
        return least > own - 1e-8 * (1 + abs(own))

    def persists(self, node: Node) -> bool:
        """Whether a firm solution that has a rival in q is still locally stable, to every small change."""
        return bool(self._explicit and node.jacobian[1, 1] < 0 and self.fields(node.place).replicon > 0)  # pyright: ignore[reportOperatorIssue]

    def state(self, node: Node, alpha: float) -> State:
        """What is reported of a solution, once a finer quadrature has confirmed it."""
        fields = self.fields(node.place)
        score = score_of(fields, cold=self.temperature == 0)
        if self._explicit and fields.entropy == -math.inf:
            score = self._own_scan(node.place)[0]  # a point holds no volume, but it has a density
        residual = self.equations(node.place, 1.5 * programs.FINENESS)[0]
        status = Status.CONVERGED
        if not np.isfinite(np.array([score, fields.generalization_error, *residual])).all():
            status = Status.NOT_FINITE
        elif min(np.abs(np.linalg.pinv(node.jacobian) @ residual).max(), 1e3 * np.abs(residual).max()) > _TOLERANCE:
            status = Status.INACCURATE_QUADRATURE
        return State(alpha, fields, score, float(np.linalg.norm(residual)), node.iterations, status)


def known_states(theory: AbstractTheory, *, cold: bool) -> Callable[[float], State]:
    """The state at each α of a theory that has no coordinates."""
    observe = programs.bind(programs.observe, theory)

    @functools.cache
    def state(alpha: float) -> State:
        fields = Observables(*np.asarray(observe(np.zeros(0), np.float64(alpha))).tolist())
        return State(alpha, fields, score_of(fields, cold=cold))

    return state
