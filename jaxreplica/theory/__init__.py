"""Free energies as pure JAX functions."""
