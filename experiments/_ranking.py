"""The task of section 1.2: say which of two 10-bit numbers is the larger, with a perceptron of 20 weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

BITS = 10
DIMENSION = 2 * BITS
MOST_EXAMPLES = 200
PLACE_VALUES = 2 ** np.arange(BITS)[::-1]
PERFECT = np.concatenate([PLACE_VALUES, -PLACE_VALUES]).astype(float)  # equation (2)

_NUMBERS = np.arange(2**BITS)
_CODES = np.where(_NUMBERS[:, None] & PLACE_VALUES, 1.0, -1.0)
_LARGER = np.greater.outer(_NUMBERS, _NUMBERS)
_MOST_SWEEPS = 10**6


def error(couplings: np.ndarray) -> float:
    """The share of wrong answers over all 2²⁰ inputs, leaving out the 2¹⁰ in which the numbers are equal."""
    answers = np.greater.outer(_CODES @ couplings[:BITS], -_CODES @ couplings[BITS:])
    wrong = answers != _LARGER
    return (np.count_nonzero(wrong) - np.count_nonzero(wrong.diagonal())) / (wrong.size - len(wrong))


def examples(key: jax.Array) -> jax.Array:
    """`MOST_EXAMPLES` random pairs of different numbers, each as its ±1 input times its label."""
    left_key, right_key = jax.random.split(key)
    left = jax.random.randint(left_key, (MOST_EXAMPLES,), 0, 2**BITS)
    right = (left + jax.random.randint(right_key, (MOST_EXAMPLES,), 1, 2**BITS)) % 2**BITS
    codes = jnp.asarray(_CODES)
    return jnp.sign(left - right)[:, None] * jnp.hstack([codes[left], codes[right]])


@jax.jit
def learn(key: jax.Array, patterns: jax.Array, count: int) -> jax.Array:
    """The couplings that the randomised perceptron rule finds for the first `count` patterns, or NaN if it gave up.

    From random couplings, each wrong example adds its pattern times a uniform random step in (0, 1/√N).
    """
    start_key, step_key = jax.random.split(key)

    def wrong(couplings: jax.Array) -> jax.Array:
        return jnp.any((patterns @ couplings <= 0) & (jnp.arange(len(patterns)) < count))

    def sweep(state: tuple[jax.Array, int]) -> tuple[jax.Array, int]:
        couplings, number = state
        steps = jax.random.uniform(jax.random.fold_in(step_key, number), patterns.shape[:1]) / DIMENSION**0.5

        def present(index: int, couplings: jax.Array) -> jax.Array:
            return couplings + jnp.where(jnp.sum(patterns[index] * couplings) <= 0, steps[index], 0) * patterns[index]

        return lax.fori_loop(0, count, present, couplings), number + 1

    start = jax.random.normal(start_key, (DIMENSION,))
    couplings, _ = lax.while_loop(lambda state: wrong(state[0]) & (state[1] < _MOST_SWEEPS), sweep, (start, 0))
    return jnp.where(wrong(couplings), jnp.nan, couplings)


def train(counts: list[int], *, realizations: int, seed: int) -> np.ndarray:
    """Couplings over (count, realization, weight). A realization's training set grows with the count."""
    if max(counts) > MOST_EXAMPLES:
        raise ValueError(f"at most {MOST_EXAMPLES} examples are drawn, but {max(counts)} were asked for")
    found, draw = [], jax.jit(examples)
    for realization in range(realizations):
        example_key, student_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), realization))
        patterns = draw(example_key)
        found.append([np.asarray(learn(student_key, patterns, count)) for count in counts])
    if np.isnan(found).any():
        raise ArithmeticError(f"the perceptron rule did not end within {_MOST_SWEEPS} sweeps")
    return np.swapaxes(found, 0, 1)
