"""Seeded random losses and teachers, with nothing declared, and how the solver fares on them.

Each is a sum of three terms from menus. The choices are array leaves, so one program serves them all.
"""

from typing import NamedTuple

import brute_force
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxreplica import Model, Potential, SignTeacher, Teacher, preset, solve

# A term of z = (centre − argument)/width, given the array library, and the z at which it has kinks.
NOTHING = (lambda xp, z: 0 * z, [])
HINGE = (lambda xp, z: xp.maximum(z, 0) / 2, [0])
SQUARED = (lambda xp, z: xp.where(z > 0, z * z / 8, 0), [0])
ABSOLUTE = (lambda xp, z: abs(z) / 4, [0])
RAMP = (lambda xp, z: xp.clip(z, 0, 1), [0, 1])
STEP = (lambda xp, z: xp.where(z > 0, 1.0, 0.0), [0])
CAPPED = (lambda xp, z: xp.minimum(xp.maximum(z, 0) ** 2 / 4, 1), [0, 2])
TANH = (lambda xp, z: (1 + xp.tanh(2 * z)) / 2, [])
BUMP = (lambda xp, z: xp.exp(-2 * z * z), [])
FLOORED = (lambda xp, z: xp.maximum(xp.tanh(z), 0.3), [np.arctanh(0.3)])

LOSSES = ((HINGE, SQUARED, ABSOLUTE, RAMP, STEP, CAPPED), (TANH, BUMP, NOTHING), (STEP, ABSOLUTE, TANH, BUMP, FLOORED))
TEACHERS = ((STEP, RAMP, TANH, CAPPED), (TANH, BUMP, NOTHING), (STEP, FLOORED, BUMP, NOTHING))


class Sum(eqx.Module):
    """`numbers` holds each term's height, centre and width. A probability is the sum's image under a squashing."""

    choices: jax.Array
    numbers: jax.Array
    is_chance: bool = eqx.field(static=True)

    @property
    def menus(self):
        return TEACHERS if self.is_chance else LOSSES

    def _finish(self, total):
        return 0.5 - total / 2 if self.is_chance else total

    def __call__(self, x):
        terms = (
            height * jax.lax.select_n(choice, *(jnp.float64(term(jnp, (centre - x) / width)) for term, _ in menu))
            for menu, choice, (height, centre, width) in zip(self.menus, self.choices, self.numbers, strict=True)
        )
        return self._finish(sum(terms) - self.is_chance * self.numbers[:, 0].sum() / 2)

    def in_numpy(self):
        """The same function, and its kinks."""
        chosen = [menu[choice] for menu, choice in zip(self.menus, np.asarray(self.choices), strict=True)]
        terms = list(zip(chosen, np.asarray(self.numbers), strict=True))
        offset = self.is_chance * float(self.numbers[:, 0].sum()) / 2

        def function(x):
            parts = (height * term(np, (centre - x) / width) for (term, _), (height, centre, width) in terms)
            return self._finish(sum(parts) - offset)

        return function, [centre - z * width for (_, kinks), (_, centre, width) in terms for z in kinks]


class Case(NamedTuple):
    """A random function, and the point at which it is solved."""

    function: Sum
    alpha: float
    noise: float
    temperature: float | None

    def solve(self):
        if self.function.is_chance:
            model = Model(teacher=Teacher(self.function), rule=preset("gibbs", temperature=self.temperature).rule)
        else:
            rule = Potential(self.function, temperature=self.temperature)
            model = Model(teacher=SignTeacher(label_noise=self.noise), rule=rule)
        return solve(model, self.alpha)

    def brute_force(self):
        function, kinks = self.function.in_numpy()
        parts = function, kinks, brute_force.flipped_signs(self.noise)
        if self.function.is_chance:
            parts = lambda d: 1.0 * (d < 0), [0.0], brute_force.any_teacher(function, kinks)
        return brute_force.dominant_state(*parts, self.alpha, self.temperature or 0)


def draw(seed, *, teacher, heated):
    """The same seed gives the same function at T = 0 and at T > 0."""
    random = np.random.default_rng([seed, teacher])

    def spread(low, high, size=None):
        return np.exp(random.uniform(np.log(low), np.log(high), size))

    choices = [random.integers(len(menu)) for menu in (TEACHERS if teacher else LOSSES)]
    heights = spread(0.3, 2, 3) * [1, *random.choice([-1, 1], 2)]
    if teacher:
        heights *= random.uniform(1.2, 1.98) / abs(heights).sum()
    elif LOSSES[2][choices[2]] is ABSOLUTE:
        heights[2] = abs(heights[2]) / 2
    numbers = np.stack([heights, random.uniform(-1.5, 1.5, 3), spread(0.2, 1.5, 3)], axis=1)
    function = Sum(jnp.array(choices, jnp.int32), jnp.array(numbers), teacher)
    return Case(function, spread(1.2, 40), random.uniform(0, 0.3), spread(0.2, 3) * heated)


def errors(case, found):
    """How far a converged solution's R and score lie from those of the scan. The score's is for one example."""
    expected = case.brute_force()
    score = found.free_entropy if case.temperature else found.entropy if found.self_overlap < 1 else -found.energy
    return abs(float(found.teacher_overlap) - expected.overlap), abs(float(score) - expected.score) / case.alpha


@eqx.filter_jit
def _overlap_and_slope(case, direction):
    def overlap(numbers):
        function = eqx.tree_at(lambda own: own.numbers, case.function, numbers)
        return case._replace(function=function).solve().teacher_overlap

    return jax.jvp(overlap, (case.function.numbers,), (direction,))


def slopes(case, seed):
    """R's slope along a random direction of the function's numbers: by autodiff, and by central differences."""
    direction = np.random.default_rng(seed).normal(size=(3, 3)) * np.asarray(case.function.numbers[:, 2:])
    case = Case(case.function, *jax.tree.map(jnp.float64, case[1:]))

    def moved(step):
        function = eqx.tree_at(lambda own: own.numbers, case.function, case.function.numbers + step * direction)
        return _overlap_and_slope(case._replace(function=function), direction)

    (low, left), (high, right) = moved(-1e-5), moved(1e-5)
    return float(left + right) / 2, float(high - low) / 2e-5
