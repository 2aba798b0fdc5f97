"""Train students with an exported loss and a plain optax loop, in single precision and without jaxreplica.

For each pair of α and label noise it prints the mean generalization error and its standard error.

    python benchmarks/by_optax.py FOLDER_WITH_FOUND_LOSS_PY ALPHA NOISE [ALPHA NOISE ...]
"""

import functools
import runpy
import sys

import jax
import jax.numpy as jnp
import optax

DIMENSION, STUDENTS, STEPS = 400, 20, 600
objective = runpy.run_path(f"{sys.argv[1]}/found_loss.py")["objective"]
optimizer = optax.adam(optax.cosine_decay_schedule(0.1, STEPS))


@functools.partial(jax.jit, static_argnums=1)
def trained_error(key, examples, noise):
    """The error of one student, who starts at random."""
    keys = jax.random.split(key, 4)
    teacher, weights = (jax.random.normal(one, DIMENSION) for one in keys[:2])
    inputs = jax.random.normal(keys[2], (examples, DIMENSION))
    labels = jnp.sign(inputs @ teacher) * jnp.where(jax.random.bernoulli(keys[3], noise, (examples,)), -1, 1)

    def step(_, carry):
        weights, state = carry
        updates, state = optimizer.update(jax.grad(objective)(weights, inputs, labels), state)
        return optax.apply_updates(weights, updates), state

    weights, _ = jax.lax.fori_loop(0, STEPS, step, (weights, optimizer.init(weights)))
    return jnp.arccos(weights @ teacher / jnp.linalg.norm(weights) / jnp.linalg.norm(teacher)) / jnp.pi


for task, (alpha, noise) in enumerate(zip(sys.argv[2::2], sys.argv[3::2], strict=True)):
    keys = jax.random.split(jax.random.key(task), STUDENTS)
    errors = jnp.array([trained_error(key, round(float(alpha) * DIMENSION), float(noise)) for key in keys])
    print(errors.mean(), errors.std(ddof=1) / STUDENTS**0.5)
assert "jaxreplica" not in sys.modules
