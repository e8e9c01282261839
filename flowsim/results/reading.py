"""`load`: a stored result of any kind."""

from typing import Any

from flowsim.results import container
from flowsim.results.files import FileName
from flowsim.results.group import RunGroup
from flowsim.results.report import Report
from flowsim.results.run import Run
from flowsim.results.table import Sweep

_BUILDERS: dict[str, Any] = {kind.kind: kind.from_tree for kind in (Run, RunGroup, Report, Sweep)}


def load(file: FileName) -> Any:
    """The `Run`, `RunGroup`, `Report` or `Sweep` that ``save`` wrote. No code in it is run."""
    return container.read(file, _BUILDERS)
