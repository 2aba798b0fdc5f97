"""Free energies from outside learning theory, solved with `extremize`."""
