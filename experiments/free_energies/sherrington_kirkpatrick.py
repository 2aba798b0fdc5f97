"""The replica-symmetric Sherrington–Kirkpatrick model, and the de Almeida–Thouless line below which it fails."""

import jax
import jax.numpy as jnp
from scipy.optimize import brentq

from jaxreplica import Extremum, extremize
from jaxreplica.numerics import gaussian_average


def free_energy(q: float, temperature: float, field: float) -> float:
    def log_cosh(t: float) -> float:
        local = (field + jnp.sqrt(q) * t) / temperature
        return jnp.logaddexp(local, -local)

    return -((1 - q) ** 2) / (4 * temperature) - temperature * gaussian_average(log_cosh)


def state(temperature: float, field: float) -> Extremum:
    return extremize(free_energy, 0.9, temperature, field, ranges="unit")


def replicon(temperature: float, field: float) -> float:
    width = jnp.sqrt(state(temperature, field).point)
    return 1 - gaussian_average(lambda t: jnp.cosh((field + width * t) / temperature) ** -4) / temperature**2


def critical_temperature(field: float) -> float:
    return brentq(jax.jit(replicon), 0.1, 1.0, args=(field,))


if __name__ == "__main__":
    for field in (0.01, 0.1, 0.5, 1.0, 1.5):
        print(f"h = {field}: replica symmetry fails below T = {critical_temperature(field):.6f}")
