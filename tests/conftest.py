"""Settings for the whole suite."""

import os
from importlib.metadata import version

# The suite's time goes into compiling, not running. These flags compile three times faster and run slower.
# Set XLA_FLAGS to --xla_backend_optimization_level=3 to test the optimised programs that users get.
FLAGS = ["--xla_backend_optimization_level=0"]
if version("jaxlib").startswith("0.10."):  # later ones abort on this flag
    FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
