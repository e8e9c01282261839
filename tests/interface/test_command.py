import json
import os
import shlex
import subprocess
import sys

import pytest
from pytest import approx
from typer.testing import CliRunner

import flowsim as fs
from flowsim.interface.cli.app import app
from tests.closed_forms import tau

HEADLINE = 'verify --flow genflow --p 10 --q 1.98 --f "x^2 + x*y + y^2" --x0 1e6,-3'


def flowsim(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


def strict_json(result):
    return json.loads(result.stdout, parse_constant=pytest.fail)


def python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_the_table_and_the_json_give_the_library_s_numbers():
    report = fs.verify(fs.flow("genflow"), fs.expression("x^2 + x*y + y^2"), [1e6, -3])
    table = flowsim(HEADLINE)
    assert table.exit_code == 0
    for number in (report.settling_time, report.sharp_bound, report.lemma1_bound):
        assert f"{number:.7g}" in table.stdout
    assert "Verdict: holds" in table.stdout
    assert strict_json(flowsim(HEADLINE + " --json")) == report.to_dict()


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("verify --f x^2/2 --x0 -3", 0),
        ("verify --f x^2/2 --x0 3 --claim 9,9,0.75,1.5", 3),
        ("verify --f x^4 --x0 3", 4),
        ("verify --f x^2/2 --x0 3 --mu 5", 5),
        ("verify --problem rosenbrock --param n=3 --x0 1,2,3", 5),
        ("verify --flow minimax --f 'x^2 + 3*x*y - y^2/2' --maximize y --x0 1,2 --x0 -1e9,5", 0),
        ("verify --flow gradient --c 2 --f x^2 --x0 1", 0),
        ("simulate --flow genflow-m --f a*x^2 --param a=0.5 --x0 0 --v0 -1", 0),
        ("simulate --f x^2 --x0 100 --t-end 0.1 --solver LSODA", 0),
        ("simulate --f -x^2 --x0 1", 6),
    ],
)
def test_exit_codes(command, code):
    assert flowsim(command).exit_code == code
    as_json = flowsim(command + " --json")
    assert as_json.exit_code == code
    assert "problem" in strict_json(as_json)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("verify --p 2 --f x^2 --x0 1", "p > 2"),
        ("verify --flow genflo --f x^2 --x0 1", "Did you mean 'genflow'"),
        ("verify --f 2x --x0 1", "2*x"),
        ("verify --f x*y --x0 1", "(x, y)"),
        ("verify --f x^2 --x0 one", "--x0"),
        ("verify --x0 1", "--f"),
        ("simulate --f 'x - log(x)' --x0 -1", "x0 = [-1.0]"),
    ],
)
def test_bad_input(command, message):
    result = flowsim(command)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_path_as_json():
    run = strict_json(flowsim("simulate --p 3 --q 1.5 --f x^2/2 --x0 1 --path"))
    assert run["settling_time"] == approx(tau(1, 3, 1.5), rel=1e-5)
    assert (run["t"][0], run["x"][0], len(run["t"])) == (0, [1], len(run["x"]))


def test_list():
    listed = strict_json(flowsim("list --json"))
    assert sorted(row["name"] for row in listed["flows"]) == fs.flow_names()
    assert [row["name"] for row in listed["problems"]] == fs.problem_names()
    assert "LSODA" in flowsim("list solvers").stdout


def test_a_simulation_loads_neither_torch_nor_matplotlib():
    program = (
        "import sys, flowsim as fs; fs.verify(fs.flow('genflow'), fs.expression('x^2'), [1]);"
        "print({'torch', 'matplotlib'} & set(sys.modules))"
    )
    assert python("-c", program).stdout == "set()\n"


@pytest.mark.slow
def test_only_the_first_run_compiles_and_it_says_so(tmp_path):
    arguments = ["-m", "flowsim", *shlex.split(HEADLINE)]
    first, second = (python(*arguments, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert "compiling" in first.stderr
    assert (second.stderr, second.stdout) == ("", first.stdout)


@pytest.mark.parametrize("command", ["", "verify", "train"])
def test_the_short_flag_for_help(command):
    assert flowsim(f"{command} -h").stdout == flowsim(f"{command} --help").stdout != ""


@pytest.mark.parametrize(
    ("command", "stored"),
    [
        ("critical-points --f x^4-x^2 --samples 16 --seed 3", {"samples": 16, "seed": 3}),
        ("escape --f x^2-y^2 --radii 0.01 --beside gradient --seed 3", {"seed": 3}),
        (
            "disturb --flow genflow-m --f x^2 --x0 1 --v0 2 --d 1 --t-end 3 --max-evaluations 1e6",
            {"v0": [2], "t_end": 3, "max_evaluations": 1e6},
        ),
    ],
)
def test_the_flags_of_an_analysis_reach_its_function(tmp_path, command, stored):
    flowsim(f"{command} --save {(file := tmp_path / 'a.npz')}")
    assert {key: fs.load(file).inputs[key] for key in stored} == stored


def test_disturb_offers_no_flags_for_many_starts():
    assert "--distances" not in flowsim("disturb -h").stdout
