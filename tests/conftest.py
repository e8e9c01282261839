import contextlib
import os
import sys
from unittest import mock

import hypothesis
import pytest

os.environ["MPLBACKEND"] = "agg"
os.environ["OMP_NUM_THREADS"] = "1"  # the tests themselves run in parallel

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@contextlib.contextmanager
def registries_kept():
    from flowsim.definitions.flows.registry import FLOWS
    from flowsim.definitions.problems.catalogue import PROBLEMS
    from flowsim.solvers.catalogue import SOLVERS

    with mock.patch.dict(FLOWS), mock.patch.dict(PROBLEMS), mock.patch.dict(SOLVERS):
        yield


@pytest.fixture(autouse=True)
def _restore_the_registries():
    with registries_kept():
        yield
