"""The package as it is installed, away from this checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.interface.test_command import flowsim

ROOT = Path(__file__).parent.parent


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(f.parent.relative_to(ROOT).parts) for f in ROOT.glob("flowsim/**/__init__.py")
    }
    assert set(listed) == found | {"flowsim.scenarios"}


def test_bundled_scenarios_go_by_name():
    assert "figure1" in flowsim("list scenarios").stdout
    assert "Did you mean 'four-flows'" in flowsim("run four-flow").stderr


@pytest.mark.parametrize(
    ("missing", "call", "extra"),
    [
        ("torch", "fs.train", "torch"),
        ("torch", "fs.optim.GenFlow", "torch"),
        ("torchdiffeq", "fs.train", "torch"),
        ("sklearn", "fs.dataset('digits')", "torch"),
        ("distributed", "app('sweep --f x^2 --x0 1 --scheduler nowhere'.split())", "dask"),
    ],
)
@pytest.mark.slow
def test_a_missing_extra_is_named(missing, call, extra):
    program = (
        f"import sys; sys.modules[{missing!r}] = None\n"
        f"import flowsim as fs; from flowsim.interface.cli.app import app; {call}"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"its {extra} extra" in ended.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_wheel_runs_a_bundled_scenario_and_writes_nothing_into_itself(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in "flowsim", "scenarios":
        shutil.copytree(ROOT / name, source / name)
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source]
    subprocess.run(install, check=True)
    before = sorted(site.rglob("*"))
    assert site / "flowsim" / "py.typed" in before
    program = (
        "import flowsim as fs; print(fs.__file__, fs.run_scenario('four-flows')['minimax'].verdict)"
    )
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment
    )
    assert printed.decode().split() == [str(site / "flowsim" / "__init__.py"), "holds"]
    assert sorted(site.rglob("*")) == before
