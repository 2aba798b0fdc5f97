"""Printed kernels of functions that know no physics, run on the host and compared with XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxreplica._backend.control import sum_over_lanes
from jaxreplica._backend.kernels import in_kernel, text_of
from jaxreplica._backend.printing import UnprintableError

DEVICE = jax.devices()[0]
ODD = np.array([0.0, -0.0, 1.5, -2.5, 0.3, -0.7, np.inf, -np.inf, np.nan, 1e30])


def assert_printed_right(function, *batches):
    found = jax.jit(jax.vmap(lambda *given: in_kernel(function, DEVICE, *given)))(*batches)
    expected = jax.jit(jax.vmap(function))(*batches)
    for place, pair in enumerate(zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)):
        tolerance = 1e-6 if pair[0].dtype == np.float32 else 1e-12
        np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance / 100, err_msg=f"result {place}", strict=True)


def test_arithmetic_on_floats_holds_at_zeros_infinities_and_nan():
    names = "abs acos acosh asin asinh atan atanh cbrt ceil cosh erf erfc exp expm1 floor is_finite log log1p logistic"
    names += " neg round rsqrt sign sinh sqrt square tanh"
    binary = "add sub mul div rem pow atan2 min max eq ne lt le gt ge"

    def function(x, y):
        mild = jnp.clip(x, -9, 9)
        return (
            [getattr(lax, name)(x) for name in names.split()],
            [getattr(lax, name)(x, y) for name in binary.split()],
            [
                jnp.sin(mild),
                jnp.cos(mild),
                jnp.tan(mild),
                jnp.rint(x),
                x / 3,
                x**3,
                x**-2,
                jnp.where(x > y, x, -np.inf),
            ],
            [x.astype(kind) for kind in (bool, np.int32, np.int64, np.uint8, np.float32)],
            jnp.exp(mild.astype(np.float32)) * np.float32(0.1),
            jnp.searchsorted(np.array([-1.0, 0.0, 1.0]), x, method="compare_all"),
        )

    assert_printed_right(function, *(side.ravel() for side in np.meshgrid(ODD, ODD)))


@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_arithmetic_on_integers_is_defined_everywhere(kind):
    names = "add sub mul div rem min max bitwise_and bitwise_or bitwise_xor shift_left shift_right_arithmetic"

    def function(i, j):
        found = [getattr(lax, name)(i, j) for name in (*names.split(), "shift_right_logical")]
        return found, ~i, -i, abs(i), jnp.sign(i), i // 3, i % 3, ~(i > j) ^ (j > 0), i + np.iinfo(kind).min // 2

    values = np.array([0, 1, -1, 7, -9, 40, 70, 12345], kind)
    assert_printed_right(function, *(side.ravel() for side in np.meshgrid(values, values)))


@pytest.mark.parametrize("shape", [(2, 3), (14, 9)], ids=["unrolled", "loops"])
def test_arrays_are_moved_reduced_and_indexed(shape):
    weights = np.random.default_rng(0).normal(size=shape)

    def function(x, i):
        y, picks = jnp.sin(x * weights), jnp.array([1, 0, 5]) + i
        arrays = [
            y.T[::-1, ::2],
            y.reshape(shape[::-1]) + jnp.arange(shape[0]),
            jnp.concatenate([y, x[:1], 2 * y]),
            jnp.stack([y, x], axis=1).ravel(),
            lax.pad(y, -1.0, [(1, -1, 1), (0, 2, 0)]),
            lax.dynamic_slice(y, (i, i), (1, 2)),
            lax.dynamic_update_slice(y, x[:1, :2], (i, 1)),
            y[picks],
            y[picks, picks],
            jnp.take_along_axis(y, jnp.argmax(x, axis=1)[:, None], axis=1),
            y.at[picks].add(x[0]),
            y.at[i, 1].set(9.0),
            y @ x.T,
            jnp.einsum("ab,ac->abc", x, y),
            jnp.cumsum(y, axis=1),
            jnp.tanh(jnp.outer(y, weights[0]) @ jnp.cos(weights.T)),
            lax.associative_scan(jnp.maximum, y.ravel()),
            y - y.max(axis=0) + jnp.exp(y - y.max()).sum(axis=1, keepdims=True),
            jnp.any(y > 0.5, axis=0) & (weights[0] > 0),
            jnp.argmin(y, axis=0) + jnp.prod(y[:0]),
        ]
        return [jnp.sum(one * np.cos(np.arange(one.size)).reshape(one.shape)) for one in arrays]

    assert_printed_right(function, np.random.default_rng(1).normal(size=(5, *shape)), np.array([0, 1, -1, 3, 99]))


def test_loops_and_branches_nest_and_their_constant_parts_run_once():
    def function(x, i):
        table = lax.fori_loop(0, 5, lambda k, t: jnp.roll(t, 1) + jnp.cos(t * k), jnp.arange(30.0))

        def step(state):
            count, a, b, long, unused = state
            a = lax.switch(count % 3, [lambda: a + table[count], lambda: a * long.mean(), lambda: jnp.cos(a)])
            return count + 1, b, a, jnp.roll(long, 2) + a, unused + 1

        count, a, b, long, _ = lax.while_loop(lambda state: state[0] < i, step, (0, x, -x, x * table / 30, x))
        last, rows = lax.scan(lambda c, t: (c * 0.5 + t, jnp.stack([c, t])), a, long[:12], reverse=True)
        return count, b, last, rows[i % 12], lax.cond(x > 0, lambda: table.sum(), lambda: x)

    assert_printed_right(function, np.linspace(-1, 1, 7), np.arange(7) * 2)
    scalars = [jax.ShapeDtypeStruct((7,), kind) for kind in (float, int)]
    set_up = text_of(lambda at, x, i: function(x[at], i[at]), scalars).split("const Team team) {")[-2]
    assert "cos(" in set_up


@pytest.mark.parametrize("size", [16, 32, 64, 128, 256], ids=lambda size: f"{256 // size} lanes")
def test_lanes_share_a_sum_and_not_the_sums_within_it(size):
    def function(x):
        def outer(i):
            return sum_over_lanes(lambda j: x * (j <= i), 21, 0.0) + sum_over_lanes(lambda j: 1.0 * j, 4, 0.0)

        return sum_over_lanes(outer, 19, 0.0), jax.vmap(lambda y: sum_over_lanes(lambda j: y * j, 3, 0.0))(x + ODD[:3])

    x = np.arange(float(size))
    nested, batched = jax.vmap(lambda x: in_kernel(function, DEVICE, x))(x)
    np.testing.assert_array_equal(nested, 190 * x + 19 * 6)
    np.testing.assert_array_equal(batched, 3 * (x[:, None] + ODD[:3]))


def test_batches_nest_and_may_be_closed_over_or_empty():
    def outer(y, xs):
        return jax.vmap(lambda x: in_kernel(lambda x, z: x * y + z, DEVICE, x, jnp.float64(1)))(xs)

    ys, xs = np.arange(3.0), np.arange(5.0)
    np.testing.assert_array_equal(jax.vmap(outer, (0, None))(ys, xs), np.outer(ys, xs) + 1)
    assert jax.vmap(outer, (0, None))(ys, xs[:0]).shape == (3, 0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: jnp.sort(x * ODD)[1], "sort"),
        (lambda x: abs(x + 1j), "complex"),
        (lambda x: lax.fori_loop(0, 3, lambda _, y: y * y, x * jnp.arange(1e4)).sum(), "bytes for each point"),
    ],
)
def test_what_cannot_be_printed_is_named(function, cause):
    with pytest.raises(UnprintableError, match=cause):
        in_kernel(function, DEVICE, jnp.float64(1))
