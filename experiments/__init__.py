"""The results of A. Engel's lectures, one script each. `python -m experiments` runs them.

A script is any file in this folder whose name does not start with an underscore. The first line of its docstring is
its title, and it defines `run(report)`. Two constants are optional:

- `GROUP`: scripts of one group run in one process, so that a model which they share is compiled once.
- `SLOW`: true if `--quick` should leave the script out.
"""

from experiments.harness.report import Report

__all__ = ["Report"]
