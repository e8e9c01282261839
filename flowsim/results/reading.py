"""`load`: a stored result of any kind."""

from typing import Any

from flowsim.results import container
from flowsim.results.files import FileName
from flowsim.results.group import RunGroup
from flowsim.results.report import Report
from flowsim.results.run import Run
from flowsim.results.table import Sweep
from flowsim.results.training import Training

_BUILDERS: dict[str, Any] = {
    kind.kind: kind.from_tree for kind in (Run, RunGroup, Report, Sweep, Training)
}


def load(file: FileName) -> Any:
    """The `Run`, `RunGroup`, `Report`, `Sweep` or `Training` that ``save`` wrote."""
    return container.read(file, _BUILDERS)
