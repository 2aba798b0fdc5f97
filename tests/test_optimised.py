"""Reference values from the programs that users get. The rest of the suite turns XLA's optimisation down."""

import json
import os
import subprocess
import sys

import numpy as np

PROGRAM = """
import json, jax, numpy as np, jaxreplica

def error(temperature):
    model = jaxreplica.preset("gibbs", temperature=temperature, label_noise=0.1, rsb=0)
    return jaxreplica.solve(model, 6.0).generalization_error

alpha, temperature = np.arange(1, 101) / 5, np.arange(26) / 50
data = jaxreplica.sweep("gibbs", alpha=alpha, temperature=temperature, label_noise=0.1, rsb=0)["generalization_error"]
swept = [data.sel(alpha=a, temperature=t).item() for a, t in ((2, 0), (3.2, 0), (20, 0), (4, 0.02), (6, 0.2))]
values, slopes = jax.vmap(jax.value_and_grad(error))(0.2 + np.array([-1e-4, 0, 1e-4]))
broken = jaxreplica.sweep("gibbs", alpha=[2, 10], temperature=[0, 0.1], label_noise=0.1)["generalization_error"]
print(json.dumps([broken.values.tolist(), swept, values.tolist(), slopes[1].item()]))
"""


def test_a_sweep_a_solve_and_its_gradient_hold_with_xlas_own_settings():
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True, stdout=subprocess.PIPE)
    ((symmetric, _), broken), swept, (below, value, above), slope = json.loads(done.stdout)
    expected = [0.307359493207, 0.283629300118, 0.0942172064978, 0.243137331358, 0.166084625939]
    np.testing.assert_allclose([*swept, value], [*expected, expected[-1]], rtol=1e-7)
    np.testing.assert_allclose(symmetric, expected[0], rtol=1e-7)
    np.testing.assert_allclose(broken, [0.1278716, 0.1171366], rtol=1e-4)
    np.testing.assert_allclose(slope, (above - below) / 2e-4, rtol=1e-5)
