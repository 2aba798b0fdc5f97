"""Each algorithm as a function from a batch of lessons to their reports: its starts, then its compiled program."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models import AbstractTeacher, Model, SignTeacher
from jaxreplica.models.counting import ErrorCounting
from jaxreplica.models.outputs import wedge_of
from jaxreplica.models.rules import AbstractCounting
from jaxreplica.numerics.status import Status
from jaxreplica.simulation import chains, classical, queries
from jaxreplica.simulation.billiard import Billiard
from jaxreplica.simulation.descent import descend
from jaxreplica.simulation.enumeration import enumerate_students
from jaxreplica.simulation.errors import SHARP
from jaxreplica.simulation.examples import Lesson, unit
from jaxreplica.simulation.hamiltonian import Leapfrog
from jaxreplica.simulation.measuring import Examiner, Report
from jaxreplica.simulation.separability import most_stable
from jaxreplica.simulation.shapes import is_walled, shape_of

Learner = Callable[[Any], Report]
_HARD = 1e100  # β at T = 0


@dataclass(frozen=True)
class Course:
    """What all the realizations of a simulation share."""

    model: Model
    samples: int
    limit: Array

    @functools.cached_property
    def examiner(self) -> Examiner:
        """What measures students of norm 1."""
        return Examiner(self.model)

    @property
    def effort(self) -> chains.Effort:
        """How long a sampler may run."""
        return chains.Effort(self.samples, self.limit)

    @property
    def rule(self) -> Any:
        """The model's rule, whose kind the choice of the algorithm has settled."""
        return self.model.rule


def temperature_of(rule: object) -> float:
    """T, which is 0 for a rule that has none."""
    return _number(getattr(rule, "temperature", None))


def _number(value: Array | None) -> float:
    return 0.0 if value is None else float(value)


@eqx.filter_jit
def _batched(function: Callable[..., Any], each: tuple, *shared: Any) -> Any:
    return jax.vmap(lambda own: function(*own, *shared))(each)


def _most_stable(lessons: Lesson) -> tuple[np.ndarray, np.ndarray]:
    students, margins = zip(*map(most_stable, np.asarray(lessons.patterns)), strict=True)
    return np.array(students), np.array(margins)


def _where_possible(possible: np.ndarray, learn: Callable[[], Report]) -> Report:
    report: Report = learn() if possible.any() else {"status": Status.NO_SUCH_STUDENT}
    return report | {"status": np.where(possible, report["status"], Status.NO_SUCH_STUDENT)}


def hebb(course: Course) -> Learner:
    """Hebb's rule."""
    return lambda lessons: _batched(classical.hebb, (lessons,), course.examiner)


def least_squares(course: Course) -> Learner:
    """Adaline and the pseudo-inverse."""
    return lambda lessons: _batched(classical.least_squares, (lessons,), course.examiner)


def adatron(course: Course) -> Learner:
    """AdaTron, on the lessons on which it can end."""

    def learn(lessons: Lesson) -> Report:
        wanted = _most_stable(lessons)[1] > 0
        return _where_possible(
            wanted, lambda: _batched(classical.adatron, (lessons, wanted), course.examiner, course.limit)
        )

    return learn


def active_set(course: Course) -> Learner:
    """The most stable student, as the separability test finds it."""

    def learn(lessons: Lesson) -> Report:
        students, margins = _most_stable(lessons)
        return _where_possible(
            margins > 0, lambda: _batched(classical.stable_student, (lessons, students), course.examiner)
        )

    return learn


def perceptron_rule(course: Course) -> Learner:
    """The perceptron rule, on the lessons on which it can end."""
    margin = np.asarray(_margin(course.rule))

    def learn(lessons: Lesson) -> Report:
        wanted = _most_stable(lessons)[1] > margin
        shared = margin, course.examiner, course.limit
        return _where_possible(wanted, lambda: _batched(classical.perceptron_rule, (lessons, wanted), *shared))

    return learn


def _margin(rule: Any) -> float:
    if (margin := _number(rule.margin)) < 0:
        raise ValueError(
            f"a negative margin ({margin:g}) cannot be simulated at temperature 0, where the version space may be in "
            "pieces: give a temperature"
        )
    return margin


def _hard_walls(margin: float) -> Billiard:
    return Billiard(jnp.asarray([margin]), jnp.asarray([-_HARD]))


def _version_space(course: Course, margin: float, summary: Callable[..., Report]) -> Learner:
    """Both chains start from the most stable student, which is in the version space if any student is."""
    shared = _hard_walls(margin), ErrorCounting(margin=jnp.asarray(margin)), course.examiner, course.effort

    def learn(lessons: Lesson) -> Report:
        students, margins = _most_stable(lessons)
        possible = margins > margin
        # An impossible lesson still rides in its batch, with no walls to hit.
        free = lessons._replace(patterns=jnp.asarray(np.asarray(lessons.patterns) * possible[:, None, None]))
        starts = np.where(possible[:, None], students, lessons.teacher)[:, None].repeat(2, axis=1)
        return _where_possible(possible, lambda: _batched(summary, (free, starts), *shared))

    return learn


def _far_apart(lesson: Lesson, summary: Callable[..., Report], *shared: Any) -> Report:
    start_key, key = jax.random.split(lesson.key)
    starts = jnp.stack([lesson.teacher, unit(jax.random.normal(start_key, lesson.teacher.shape))])
    return summary(lesson._replace(key=key), starts, *shared)


def _thermal(course: Course, potential: Any, beta: float, summary: Callable[..., Report]) -> Learner:
    """One chain starts at the teacher and one at random, so that they disagree if a barrier lies between."""
    if isinstance(potential, AbstractCounting):
        edges = np.unique(np.asarray(potential.breaks(), float))
        below, above = np.asarray(potential(jnp.asarray([edges - 1e-12, edges + 1e-12])))
        move = Billiard(jnp.asarray(edges), jnp.asarray(beta * (above - below)))
    else:
        move = Leapfrog(potential, jnp.asarray(beta))
    shared = move, potential, course.examiner, course.effort
    if not is_walled(potential):
        return lambda lessons: _batched(_far_apart, (lessons,), summary, *shared)
    return _inside_wall(
        potential, lambda lessons, starts: _batched(summary, (lessons, starts[:, None].repeat(2, axis=1)), *shared)
    )


def _inside_wall(potential: Any, learn_from: Callable[[Lesson, np.ndarray], Report]) -> Learner:
    """Start from the most stable student. If even that is behind a wall at Δ ≥ 0, every student is."""
    if np.isfinite(potential(-1e-9)):
        raise ValueError("a potential with an infinite wall at a negative stability cannot be simulated: soften it")

    def learn(lessons: Lesson) -> Report:
        students, margins = _most_stable(lessons)
        possible = (margins > 0) & np.isfinite(potential(margins))
        return _where_possible(possible, lambda: learn_from(lessons, students))

    return learn


def sampler(course: Course) -> Learner:
    """The Gibbs measure of the model's rule."""
    rule = course.rule
    if temperature := temperature_of(rule):
        return _thermal(course, rule, 1 / temperature, chains.sample)
    if wedge_of(rule) is not None:
        raise ValueError(
            "a spherical student with a wedge cannot be simulated at temperature 0, where its version space is in "
            'pieces that no chain can cross: give a temperature, or weights="ising"'
        )
    return _version_space(course, _margin(rule), chains.sample)


class _Surprise(eqx.Module):
    """V = −ln P(y | u)."""

    teacher: AbstractTeacher

    def __call__(self, stability: Array) -> Array:
        return -self.teacher.evidence(stability, jnp.float64(SHARP))


def bayes_point(course: Course) -> Learner:
    """The mean of samples of the posterior."""
    teacher = course.model.teacher
    if not isinstance(teacher, SignTeacher) or teacher.field_variance > 0 or teacher.teacher_gain is not None:
        return _thermal(course, _Surprise(teacher), 1.0, chains.centre_of_mass)
    if (flip := float(teacher.flip)) > 0:
        return _thermal(course, ErrorCounting(), float(np.log((1 - flip) / flip)), chains.centre_of_mass)
    return _version_space(course, 0.0, chains.centre_of_mass)


def _from_hebb(lesson: Lesson, *shared: Any) -> Report:
    return descend(lesson, unit(lesson.patterns.sum(axis=0)), *shared)


def descent(course: Course) -> Learner:
    """Gradient descent. Where it finds that a whole version space ties for the minimum, that space is sampled."""
    rule, shape = course.rule, shape_of(course.rule)
    if shape.jumps:
        raise ValueError("a potential with a jump cannot be minimised by descent: smooth it, or give a temperature")
    shared = rule, shape, course.examiner, course.limit

    def minimise(lessons: Lesson) -> Report:
        return _batched(_from_hebb, (lessons,), *shared)

    first = minimise
    if shape.walled:
        first = _inside_wall(rule, lambda lessons, starts: _batched(descend, (lessons, starts), *shared))
    low, high = np.asarray(shape.least).tolist()
    if not (0 <= low < high == np.inf):
        return first
    second = _version_space(course, low, chains.sample)

    def learn(lessons: Lesson) -> Report:
        report = first(lessons)
        if not (tied := np.asarray(report["status"]) == Status.SINGULAR).any():
            return report
        sampled = second(lessons) | {"energy": report["energy"]}
        tied &= sampled["status"] != Status.NO_SUCH_STUDENT
        return report | {name: np.where(tied, sampled[name], report.get(name, np.nan)) for name in sampled}

    return learn


def enumeration(course: Course) -> Learner:
    """Every Ising student."""
    shared = course.rule, np.asarray(temperature_of(course.rule)), course.examiner
    return lambda lessons: _batched(enumerate_students, (lessons,), *shared)


def hebb_queries(course: Course) -> Learner:
    """Hebb's rule on its own questions."""
    return lambda lessons: _batched(queries.hebb_queries, (lessons,), course.model.teacher, course.examiner)


def committee(course: Course) -> Learner:
    """Let a committee of two choose the questions, then sample the version space that they leave."""
    move = _hard_walls(0.0)

    def learn(lessons: Lesson) -> Report:
        asked, students = _batched(queries.committee_lesson, (lessons,), move)
        starts = np.asarray(students)[:, None].repeat(2, axis=1)
        return _batched(
            chains.sample,
            (asked, starts),
            move,
            ErrorCounting(margin=jnp.asarray(0.0)),
            course.examiner,
            course.effort,
        )

    return learn
