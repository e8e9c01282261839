import shutil
from pathlib import Path

import pytest
from pytest import approx

import flowsim as fs
from tests.closed_forms import tau
from tests.interface.test_command import flowsim, strict_json
from tests.networks.test_data_and_models import IMAGES, LABELS, RECORDS, idx

ROOT = Path(__file__).parents[2]
SCENARIO = """
title = "Cost in $ and $_ <b>[bold]θ"
flow = { name = "genflow", p = 3, q = 1.5 }
problem = { formula = "a*x^2/2", parameters = { a = 1 } }

[[study]]
name = "check"
x0 = [[1], [1e6]]
plots = ["envelope", "distance"]

[[study]]
name = "gains"
action = "sweep"
starts = { distances = [1, 10], directions = 2, seed = 4 }
grid.c1 = { from = 1, to = 4, count = 3, log = true }
grid.a = [1, 2]
rtol = 1e-7
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(SCENARIO, "utf-8")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_scenario_equals_the_same_flags():
    ran = strict_json(flowsim("run study.toml --json"))
    shared = "--flow genflow --p 3 --q 1.5 --f a*x^2/2 --param a=1 --json"
    assert ran["check"] == strict_json(flowsim(f"verify {shared} --x0 1 --x0 1e6"))
    flags = "--distances 1,10 --directions 2 --seed 4 --grid c1=1:4:3:log --grid a=1,2 --rtol 1e-7"
    assert ran["gains"] == strict_json(flowsim(f"sweep {shared} {flags}"))
    assert ran["check"]["settling_time"] == approx([tau(1, 3, 1.5), tau(1e6, 3, 1.5)])
    assert set(contents("results/study")) == {"check.npz", "gains.npz", "gains.csv", "study.png"}
    assert strict_json(flowsim("show results/study/gains.npz --json")) == ran["gains"]
    assert strict_json(flowsim("show results/study/check.npz --rerun --json")) == ran["check"]


def test_a_file_saved_on_windows():
    Path("windows.toml").write_text(SCENARIO, "utf-8-sig", newline="\r\n")
    assert flowsim("run windows.toml --json").stdout == flowsim("run study.toml --json").stdout


def test_a_file_that_is_not_utf8():
    Path("wide.toml").write_text(SCENARIO, "utf-16")
    with pytest.raises(ValueError, match=r"wide\.toml: save the file as UTF-8"):
        fs.run_scenario("wide.toml")


def test_earlier_results_are_never_lost():
    fs.run_scenario("study.toml", "out")
    Path("out/gains.csv").write_text("edited")
    before = contents("out")
    again = flowsim("run study.toml --out out")
    assert (again.exit_code, "Kept" in again.stderr) == (0, True)
    Path("study.toml").write_text(SCENARIO.replace("rtol = 1e-7", "rtol = 1e-8"), "utf-8")
    changed = flowsim("run study.toml --out out")
    assert (changed.exit_code, changed.stdout) == (2, "")
    assert "gains.npz" in changed.stderr
    assert "--overwrite" in changed.stderr
    assert contents("out") == before
    assert flowsim("run study.toml --out out --overwrite").exit_code == 0
    assert fs.load("out/gains.npz").setup.options["rtol"] == 1e-8


@pytest.mark.parametrize("flag", ["--save taken.npz", "--csv taken.csv", "--plot taken.pdf"])
def test_flags_replace_no_file_unasked(flag):
    (file := Path(flag.split()[1])).write_text("mine")
    command = f"sweep --f x^2 --x0 1 --x0 2 {flag}"
    assert (flowsim(command).exit_code, file.read_text()) == (2, "mine")
    assert flowsim(command + " --overwrite").exit_code == 0
    assert file.read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("title =", "titel =", ["'titel'", "Did you mean 'title'"]),
        ("[[study]]", "[[studies]]", ["Did you mean 'study'"]),
        ("rtol", "rtoll", ["study 'gains'", "'rtoll'", "Did you mean 'rtol'"]),
        ('"genflow"', '"gen-flow"', ["flow", "Did you mean 'genflow'"]),
        ("q = 1.5", "qq = 1.5", ["flow", "'qq'", "Did you mean 'q'"]),
        ("q = 1.5", "q = 2", ["flow", "1 < q < 2"]),
        ("formula", "formla", ["problem", "Did you mean 'formula'"]),
        ("parameters", "params", ["problem", "Did you mean 'parameters'"]),
        (
            'formula = "a*x^2/2", parameters = { a = 1 }',
            'name = "rosenbrok"',
            ["Did you mean 'rosenbrock'"],
        ),
        ("a*x^2/2", "a*2x", ["problem", "2*x"]),
        ("directions", "direction", ["starts", "Did you mean 'directions'"]),
        ("count = 3", "cuont = 3", ["grid.c1", "Did you mean 'count'"]),
        ("count = 3", "count = 1000000000", ["grid.c1.count"]),
        ("from = 1,", "from = 0,", ["grid.c1", "above 0"]),
        ("grid.c1", "grid.cc1", ["Did you mean 'c1'"]),
        ("grid.a = [1, 2]", 'grid.a = ["one"]', ["grid.a", "'one'"]),
        ('"sweep"', '"swep"', ["action", "Did you mean 'sweep'"]),
        ('action = "sweep"', "", ["grid goes with sweep"]),
        ('"envelope"', '"envelop"', ["plots", "Did you mean 'envelope'"]),
        ("1e-7", '"tight"', ["rtol", "'tight'"]),
        ("1e-7", "1e-7\nsolver = 'lsoda'", ["Did you mean 'LSODA'"]),
        ("[[1], [1e6]]", "[1, 2]", ["study 'check'", "x0"]),
        ("starts = {", "x0 = [1]\nstarts = {", ["x0 or starts"]),
        ('"gains"', '"CHECK"', ["name", "same"]),
        ('"gains"', '"../gains"', ["name"]),
        ("p = 3,", "p = 3,,", ["not valid TOML", "line 3"]),
    ],
)
def test_errors_name_the_file_the_key_and_the_nearest_name(right, wrong, words):
    assert right in SCENARIO
    Path("study.toml").write_text(SCENARIO.replace(right, wrong), "utf-8")
    result = flowsim("run study.toml")
    assert (result.exit_code, result.stdout) == (2, "")
    assert [word for word in ["study.toml", *words] if word not in result.stderr] == []
    assert not Path("results").exists()


def test_the_exit_code_is_that_of_the_worst_study():
    claim = "\nclaim = { a = 9, b = 9, gamma1 = 0.75, gamma2 = 1.5 }\nx0"
    Path("study.toml").write_text(SCENARIO.replace("\nx0", claim), "utf-8")
    assert flowsim("run study.toml").exit_code == 3


def test_a_title_stays_text():
    assert flowsim("run study.toml --plot figure.svg").exit_code == 0
    assert "Cost in $ and $_ &lt;b&gt;[bold]θ" in Path("figure.svg").read_text("utf-8")


SIZED = """
action = "compare"
problem = "line-fit"
x0 = [0, 0]
entries = [{ name = "gd", step = 0.001 }]
animate = true

[sizes]
small = { steps = 3, problem.points = 5 }
"""


def test_sizes_and_figures():
    Path("sized.toml").write_text(SIZED)
    (found,) = fs.run_scenario("sized.toml", size="small").values()
    assert (found.curves[0].k[-1], found.setup.problem) == (3, "line-fit(points=5)")
    assert set(contents("results/sized-small")) == {"sized.npz", "sized.png", "sized.gif"}
    assert "Did you mean 'small'" in flowsim("run sized.toml --size smal").stderr
    assert flowsim("figures sized.toml --size small --to out").exit_code == 0
    assert set(contents("out")) == {"sized.png", "sized.gif"}


# Some scenarios show a claim that is violated (3), or that does not apply (5).
EXIT_CODES = {"theorem3": 3, "own-claim": 3, "worst-case": 5, "pl-rate": 5}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(file.stem, marks=[] if file.stem == "four-flows" else [pytest.mark.slow])
        for file in sorted((ROOT / "scenarios").glob("*.toml"))
    ],
)
def test_the_bundled_scenarios(name):
    shutil.copy(ROOT / "scenarios" / f"{name}.toml", ".")
    for folder in ("data/mnist", "data/cifar-10-batches-bin"):
        Path(folder).mkdir(parents=True)
    for part, batch in (("train", "data_batch_1"), ("t10k", "test_batch")):
        Path(f"data/mnist/{part}-images-idx3-ubyte").write_bytes(idx(IMAGES))
        Path(f"data/mnist/{part}-labels-idx1-ubyte").write_bytes(idx(LABELS))
        RECORDS.tofile(f"data/cifar-10-batches-bin/{batch}.bin")
    result = flowsim(f"run {name}.toml --size tiny --data data --out out")
    assert result.exit_code == EXIT_CODES.get(name, 0), result.stderr
    assert Path("out", f"{name}.png").exists()
    assert (ROOT / "figures" / f"{name}.png").stat().st_size < 150_000
    if name == "digits":
        assert fs.load("out/genflow.npz").metrics["test accuracy"][-1] > 0.8
    if name in ("four-flows", "theorem1", "theorem2", "theorem4"):
        assert "Verdict: holds (for all starts)" in result.stdout
