"""Settings for the whole suite."""

import os

# The suite's time goes into compiling, not running. These flags compile three times faster and run slower.
# Set XLA_FLAGS to anything, even a space, to test the optimised programs that users get.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0")
