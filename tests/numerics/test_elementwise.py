"""Functions share a compiled program if their pytrees are equal, so equal must mean that they compute the same."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica.numerics.elementwise import Elementwise, as_pytree


def structure(function):
    return jax.tree.structure(as_pytree(function))


def with_rule(value, derivative):
    function = jax.custom_jvp(value)
    function.defjvps(lambda change, _, x: change * derivative(x))
    return function


def on_host(function):
    return lambda x: jax.pure_callback(function, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="expand_dims")


@pytest.mark.parametrize("part", [jnp.exp, jax.nn.softplus, jax.nn.relu, with_rule(jnp.sin, jnp.cos)])
def test_a_function_written_again_is_the_same_one(part):
    first, again, other = (structure(lambda x, shift=shift: part(shift - x)) for shift in (1.0, 1.0, 2.0))
    assert first == again != other


@pytest.mark.parametrize("order", [1, 2, 3])
def test_functions_that_differ_only_in_a_derivative_rule_are_told_apart(order):
    for factor in (1.0, 2.0):
        function = lambda x, factor=factor: factor * jnp.exp(x)  # noqa: E731
        for _ in range(order):
            function = with_rule(jnp.exp, function)
        assert Elementwise(as_pytree(lambda x, function=function: function(x)), order)(0.0) == factor


def test_callbacks_are_told_apart_in_a_function_and_in_its_rule():
    assert structure(on_host(np.sin)) != structure(on_host(np.cos))
    first, second = (with_rule(jnp.sin, on_host(slope)) for slope in (np.cos, np.sin))
    assert structure(lambda x: first(x)) != structure(lambda x: second(x))
