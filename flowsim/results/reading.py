"""`load`: a stored result of any kind."""

from typing import Any

from flowsim.core.arguments import checks_keywords
from flowsim.results import container
from flowsim.results.certificate import Certificate
from flowsim.results.critical import CriticalPoints
from flowsim.results.design import Design
from flowsim.results.disturbance import Disturbance
from flowsim.results.escape import Escape
from flowsim.results.files import FileName
from flowsim.results.group import RunGroup
from flowsim.results.iterates import Comparison, Iterates
from flowsim.results.race import Race
from flowsim.results.rate import RateReport
from flowsim.results.report import Report
from flowsim.results.run import Run
from flowsim.results.step_sizes import StepSizes
from flowsim.results.table import Sweep
from flowsim.results.training import Training

_KINDS: list[Any] = [Run, RunGroup, Report, Sweep, Training]
_KINDS += [Certificate, CriticalPoints, Escape, Design, Disturbance]
_KINDS += [Iterates, Comparison, RateReport, StepSizes, Race]


@checks_keywords()
def load(file: FileName) -> Any:
    """The result that ``save`` wrote."""
    return container.read(file, {kind.kind: kind.from_tree for kind in _KINDS})
