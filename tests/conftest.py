"""Settings for the whole suite."""

import gc
import os
from importlib.metadata import version

# The suite's time goes into compiling, not running. These flags compile four times faster and run slower.
# Set XLA_FLAGS to --xla_backend_optimization_level=3 to test the optimised programs that users get.
FLAGS = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_disable_hlo_passes=while-loop-invariant-code-motion,simplify-while-loops,while-loop-constant-sinking",
]
if version("jaxlib").startswith("0.10."):  # later ones abort on this flag
    FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")

# Tracing makes millions of lasting objects, which the collector would walk again and again.
gc.set_threshold(100_000, 20, 100)
