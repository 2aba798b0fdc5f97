"""Give an editable install the bytecode that installers write for every other package.

Where Python may not write its own, as in many containers, each start would otherwise compile the whole package.
"""

import compileall
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Bytecode(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            compileall.compile_dir(Path(self.root) / "jaxreplica", quiet=2)
