"""Ways to hide a function from a reader of its traced program."""

import jax
import jax.numpy as jnp
import numpy as np


def in_loop(function, x, turns=1):
    """The sum of function(x, turn) over the turns of a `while_loop`."""

    def advance(state):
        return state[0] + 1, state[1] + function(x, state[0])

    return jax.lax.while_loop(lambda state: state[0] < turns, advance, (0, 0.0 * x))[1]


def on_host(function, *derivatives):
    """A NumPy function as a callback, with these derivatives. The next one is 0."""

    @jax.custom_jvp
    def call(x):
        shape = jax.ShapeDtypeStruct(jnp.shape(x), float)
        return jax.pure_callback(lambda x: 1.0 * function(np.asarray(x)), shape, x, vmap_method="expand_dims")

    call.defjvps(lambda change, _, x: change * (on_host(*derivatives)(x) if derivatives else 0.0))
    return call


def bell_on_host(centre, width):
    """exp(−(x − centre)²/2 width²), with four derivatives."""

    def derivative(order):
        def at(x):
            z = (x - centre) / width
            return np.polynomial.HermiteE.basis(order)(z) * np.exp(-z * z / 2) / (-width) ** order

        return at

    return on_host(*map(derivative, range(5)))


hidden_step = on_host(lambda x: x > 0)
hidden_ramp = on_host(lambda x: np.maximum(x, 0), lambda x: x > 0)
