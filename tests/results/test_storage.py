import dataclasses
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import flowsim as fs
from flowsim.results.container import FORMAT_VERSION, same_tree
from tests.closed_forms import diagonal_time, tau

SAMPLES = Path(__file__).parents[1] / "data" / "results"
GENFLOW = fs.flow("genflow", p=3, q=1.5)
CALLABLE = fs.function(lambda x: x @ x, lambda x: 2 * x, mu=2)

RESULTS = {
    "momentum": lambda: fs.simulate(
        fs.flow("genflow-m"), fs.problem("rosenbrock"), [-1, 2], v0=[1, 0]
    ),
    "scipy": lambda: fs.simulate(
        GENFLOW, fs.quadratic([[2, 1], [1, 2]], [1, 0]), [3, 4], solver="LSODA", rtol=1e-4
    ),
    "no steps": lambda: fs.simulate(GENFLOW, fs.expression("θ^2"), [0]),
    "never settles": lambda: fs.simulate(
        fs.flow("gradient"), fs.problem("least-squares", A=[[1, 2]], b=[1]), [3, 4]
    ),
    "diverges": lambda: fs.simulate(GENFLOW, fs.expression("-a*x^2", parameters={"a": 2}), [1]),
    "game": lambda: fs.verify(
        fs.flow("minimax"), fs.expression("x^2 + x*y - y^2", maximize=["y"]), [[1, 2], [1e9, 0]]
    ),
    "violated": lambda: fs.verify(
        GENFLOW, fs.expression("x^2"), [3], claim=fs.Lemma1(9, 9, 0.75, 1.5)
    ),
    "not applicable": lambda: fs.verify(fs.flow("sign"), fs.problem("pl-sine", mu=5), [3], t_end=9),
    "exponential": lambda: fs.verify(fs.flow("gradient"), fs.problem("logistic", seed=3), [3, 1]),
    "sweep": lambda: fs.sweep(
        GENFLOW,
        fs.expression("x - a*log(x)", parameters={"a": 1}),
        [[2], [-1]],
        grid={"q": [1.2, 1.7], "a": [1, 2]},
    ),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_stored_whole_and_reruns(name, tmp_path):
    result = RESULTS[name]()
    result.save(file := tmp_path / "folder" / "result.npz")
    loaded = fs.load(file)
    for other in (loaded, fs.rerun(loaded), pickle.loads(pickle.dumps(result))):
        assert type(other) is type(result)
        assert (other.to_dict(), str(other)) == (result.to_dict(), str(result))
        assert same_tree(other.inputs, result.inputs)
    if isinstance(result, fs.Run):
        times = np.linspace(0, result.t[-1], 50)
        assert loaded.state(times).tolist() == result.state(times).tolist()
        assert loaded.to_dict(path=True) == result.to_dict(path=True)
    loaded.save(again := tmp_path / "again.npz")
    with zipfile.ZipFile(file) as first, zipfile.ZipFile(again) as second:
        assert {m.filename: m.CRC for m in first.filelist} == {
            m.filename: m.CRC for m in second.filelist
        }


def test_a_rerun_takes_other_options():
    run = fs.simulate(GENFLOW, fs.expression("x^2/2"), [1])
    assert fs.rerun(run, rtol=1e-11).settling_time == approx(tau(1, 3, 1.5), rel=1e-9)


def test_python_code_must_be_passed_again(tmp_path):
    altered = dataclasses.replace(GENFLOW, law=fs.fixed_time_law(4, 1.5))
    (run := fs.simulate(altered, CALLABLE, [1, 2])).save(file := tmp_path / "run.npz")
    with pytest.raises(ValueError, match="flow was Python code"):
        fs.rerun(fs.load(file), problem=CALLABLE)
    with pytest.raises(ValueError, match="problem was Python code"):
        fs.rerun(fs.load(file), flow=altered)
    assert fs.rerun(fs.load(file), flow=altered, problem=CALLABLE).to_dict() == run.to_dict()


def test_later_changes_to_the_user_s_arrays_do_not_reach_the_result():
    a, b, x0 = np.eye(2), np.ones(2), np.array([3.0, 4.0])
    run = fs.simulate(GENFLOW, fs.problem("least-squares", A=a, b=b), x0)
    a *= 2
    x0 += 1
    assert fs.rerun(run).to_dict() == run.to_dict()


def test_every_format_version_has_samples():
    assert {folder.name for folder in SAMPLES.iterdir()} == {
        f"v{v + 1}" for v in range(FORMAT_VERSION)
    }


@pytest.mark.parametrize("folder", sorted(SAMPLES.iterdir()), ids=lambda folder: folder.name)
def test_the_samples_of_each_version(folder):
    run, group, report, sweep = (
        fs.load(folder / f"{kind}.npz") for kind in ("run", "runs", "report", "sweep")
    )
    exact = diagonal_time([1, 2], [3, -4], 3, 1.5)
    assert (run.status, run.settling_time) == ("settled", approx(exact, rel=1e-3))
    assert run([0, 99]) == approx(np.array([[3, -4], [0, 0]]), abs=1e-6)
    assert [member.status for member in group.runs] == ["settled", "horizon"]
    assert (report.verdict, report.sharp_bound) == ("holds", approx(tau(3, 3, 1.5), rel=1e-6))
    assert sweep.status.tolist() == ["settled", "error"] * 2
    assert sweep.parameters["p"].tolist() == [3, 3, 4, 4]
    assert "domain" in sweep.errors[3]
    for result in (run, group, report, sweep):
        assert result.plot().has_data()
        assert same_tree(fs.rerun(result).inputs, result.inputs)


@pytest.mark.parametrize("folder", sorted(SAMPLES.iterdir()), ids=lambda folder: folder.name)
def test_the_training_sample_of_each_version(folder):
    training = fs.load(folder / "training.npz")
    assert (training.status, training.samples, training.mu) == ("horizon", 20, 0.1)
    assert training.weights["1.weight"].shape == (10, 64)
    assert training.plot().has_data()
    assert fs.verify(training).verdict == "holds"
    assert len(fs.rerun(training).loss) == len(training.loss) == 3


@pytest.mark.parametrize(
    "file", sorted(SAMPLES.glob("*/*.json")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_the_samples_that_come_with_their_numbers(file):
    loaded, expected = fs.load(file.with_suffix(".npz")), json.loads(file.read_text("utf-8"))
    assert {key: loaded.to_dict()[key] for key in expected} == expected
    assert str(loaded)


def test_numpy_alone_reads_the_file():
    with np.load(SAMPLES / "v1" / "sweep.npz", allow_pickle=False) as archive:
        manifest = json.loads(archive["manifest.json"])
        assert archive["sweep/columns/settling_time"].shape == (4,)
    assert (manifest["format"], manifest["version"], manifest["kind"]) == ("flowsim", 1, "sweep")


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_damage_is_named_and_never_misread(tmp_path_factory, share, cut):
    whole = (SAMPLES / "v1" / "sweep.npz").read_bytes()
    k, file = int(share * len(whole)), tmp_path_factory.getbasetemp() / "damaged.npz"
    file.write_bytes(whole[:k] if cut else whole[:k] + bytes([whole[k] ^ 16]) + whole[k + 1 :])
    try:
        outcome = fs.load(file).to_dict()
    except fs.InputError as error:
        outcome = "damaged.npz" in str(error)
    assert outcome is True or (
        not cut and outcome == fs.load(SAMPLES / "v1" / "sweep.npz").to_dict()
    )


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_a_later_version_is_refused(tmp_path):
    def change(name, data):
        return data.replace(b'"version": 1', b'"version": 99')

    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        fs.load(rewritten(SAMPLES / "v1" / "run.npz", tmp_path / "new.npz", change))


def test_a_pickle_inside_is_refused(tmp_path):
    np.save(tmp_path / "object.npy", np.array([{}]), allow_pickle=True)

    def change(name, data):
        return (tmp_path / "object.npy").read_bytes() if name.endswith(".npy") else data

    with pytest.raises(ValueError, match="allow_pickle"):
        fs.load(rewritten(SAMPLES / "v1" / "run.npz", tmp_path / "bad.npz", change))


def test_nothing_is_replaced_unasked(tmp_path):
    (file := tmp_path / "run.npz").write_text("mine")
    run = RESULTS["no steps"]()
    with pytest.raises(FileExistsError, match=r"run\.npz"):
        run.save(file)
    assert file.read_text() == "mine"
    run.save(file, overwrite=True)
    assert fs.load(file).status == "settled"
    assert list(tmp_path.iterdir()) == [file]


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    (file := tmp_path / "run.npz").write_text("mine")
    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        RESULTS["no steps"]().save(file, overwrite=True)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "mine")


def test_a_kill_in_the_middle_of_a_write(tmp_path):
    (file := tmp_path / "run.npz").write_text("mine")
    program = (
        "import os, sys, numpy, flowsim; run = flowsim.load(sys.argv[1]);"
        "numpy.save = lambda *a, **k: os.kill(os.getpid(), 9);"
        "run.save(sys.argv[2], overwrite=True)"
    )
    killed = subprocess.run([sys.executable, "-c", program, SAMPLES / "v1" / "run.npz", file])
    assert (killed.returncode, file.read_text()) == (-9, "mine")
