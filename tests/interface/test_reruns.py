"""A stored result is data: what it may ask for, and whether its names still mean the same."""

import json
import logging

import pytest

import flowsim as fs
from flowsim.definitions.flows.registry import FLOWS
from flowsim.definitions.problems.catalogue import PROBLEMS
from flowsim.results.container import same_tree
from tests.interface.test_command import flowsim
from tests.results.test_storage import GENFLOW, SAMPLES, rewritten

BOWL = fs.quadratic([[2, 1], [1, 2]])


def edited(source, target, edit):
    def change(name, data):
        if name != "manifest.json":
            return data
        edit((manifest := json.loads(data))["result"])
        return json.dumps(manifest)

    return rewritten(source, target, change)


def asking(tmp_path, sample, asked):
    def edit(result):
        result["asked"] = asked

    return edited(SAMPLES / "v2" / f"{sample}.npz", tmp_path / "theirs.npz", edit)


def assert_refused(file, reason="not rerun"):
    with pytest.raises(fs.InputError, match=reason):
        fs.rerun(fs.load(file))
    assert flowsim(f"show {file} --rerun").exit_code == 2


@pytest.mark.parametrize("sample", ["certificate", "worst-case"])
def test_a_file_cannot_run_a_scenario_s_python(tmp_path, monkeypatch, sample):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("open('ran', 'w').close()")
    (tmp_path / "t.toml").write_text('python = "mine.py"\nflow = "genflow"\nproblem = "quadratic"')
    asked = {"action": "run-scenario", "file": "t.toml", "allow_python": True}
    assert_refused(asking(tmp_path, sample, asked))
    assert not (tmp_path / "ran").exists()


def test_a_file_chooses_no_other_public_name(tmp_path):
    for name in set(dir(fs)) - {"certify"}:
        file = asking(tmp_path, "certificate", {"action": name.replace("_", "-")})
        with pytest.raises(fs.InputError, match="not rerun"):
            fs.rerun(fs.load(file))


def test_a_file_cannot_ask_for_a_sweep_that_writes(tmp_path):
    (mine := tmp_path / "thesis.tex").write_text("mine")
    asked = {"action": "sweep", "flow": {"name": "genflow"}, "problem": {"formula": "x^2"}}
    asked |= {"starts": [[1]], "checkpoint": str(mine), "overwrite": True}
    assert_refused(asking(tmp_path, "certificate", asked))
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("sample", ["sweep", "run", "report", "training"])
def test_stored_options_name_no_file(tmp_path, sample):
    def edit(result):
        result["setup"]["options"] |= {"checkpoint": str(mine), "overwrite": True}
        result["setup"]["options"] |= {"action": "sweep"} if sample in ("run", "report") else {}

    (mine := tmp_path / "thesis.tex").write_text("mine")
    assert_refused(edited(SAMPLES / "v3" / f"{sample}.npz", tmp_path / "theirs.npz", edit))
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("sample", ["training", "race"])
def test_a_file_names_no_folder_to_read(tmp_path, sample):
    def edit(result):
        tables = result["asked"] if sample == "race" else result["setup"]["problem_recipe"]
        tables["data"] = {"name": "mnist", "folder": str(tmp_path)}

    file = edited(SAMPLES / "v2" / f"{sample}.npz", tmp_path / "theirs.npz", edit)
    assert_refused(file, "may not choose what is read")
    with pytest.raises(fs.InputError, match="elsewhere holds neither"):
        fs.rerun(fs.load(file), folder=tmp_path / "elsewhere")


def define(gain=1.0, exponent=0.5, turn=0.0, height=1.0):
    @fs.register_flow("mine", replace=True)
    def mine(k=1):
        law = fs.Law([(k * gain, exponent), (k, 1.5)], by_norm=True)
        return fs.Flow(law, field=lambda s, u: -u - turn * s.g)

    @fs.register_problem("bowl", replace=True)
    def bowl():
        return fs.quadratic([[2 * height, 1], [1, 2]])


USES = {
    "run": lambda: fs.simulate(fs.flow("mine", k=2), BOWL, [1, 2]),
    "sweep": lambda: fs.sweep(fs.flow("mine"), BOWL, [1, 2], grid={"k": [1, 2]}),
    "by name": lambda: fs.compare(["genflow", "mine"], BOWL, [1, 2]),
    "by table": lambda: fs.iterate({"name": "mine", "step": 0.1}, BOWL, [1, 2], steps=5),
    "method": lambda: fs.iterate(fs.method("mine", 0.1), BOWL, [1, 2], steps=5),
}


@pytest.mark.parametrize("use", USES)
def test_a_flow_must_be_registered_as_it_was(tmp_path, use):
    define()
    (result := USES[use]()).save(file := tmp_path / "result.npz")
    del FLOWS["mine"]
    assert_refused(file, "'mine' is not registered.*register_flow")
    for change in ({"gain": 1.0001}, {"exponent": 0.6}, {"turn": 0.01}):
        define(**change)
        assert_refused(file, "'mine', as it is registered now, differs")
    define()
    assert fs.rerun(fs.load(file)).to_dict() == result.to_dict()


def test_a_problem_must_be_registered_as_it_was(tmp_path):
    define()
    (run := fs.simulate(GENFLOW, fs.problem("bowl"), [1, 2])).save(file := tmp_path / "run.npz")
    define(height=2)
    assert_refused(file, "problem 'bowl', as it is registered now, differs")
    assert fs.rerun(run, problem=fs.problem("bowl")).settling_time != run.settling_time
    del PROBLEMS["bowl"]
    assert_refused(file, "register_problem")


def test_a_built_in_name_that_was_taken_over(tmp_path):
    built_in = FLOWS["gradient"]
    theirs = fs.simulate(fs.flow("gradient"), BOWL, [1, 2])
    fs.register_flow("gradient", replace=True)(lambda c=1: fs.Flow(fs.Law([(2 * c, 1)])))
    mine = fs.simulate(fs.flow("gradient"), BOWL, [1, 2])
    with pytest.raises(fs.InputError, match="differs"):
        fs.rerun(theirs)
    FLOWS["gradient"] = built_in
    with pytest.raises(fs.InputError, match="differs"):
        fs.rerun(mine)


def test_an_earlier_format_cannot_show_a_change_and_says_so(caplog):
    fs.register_flow("genflow", replace=True)(lambda p, q, c1, c2: fs.Flow(fs.Law([(1, 0.5)])))
    with caplog.at_level(logging.WARNING, "flowsim"):
        fs.rerun(fs.load(SAMPLES / "v3" / "run.npz"))
    assert "does not show whether the flow 'genflow'" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted(SAMPLES.glob("*/*.json")), ids=lambda file: file.stem)
def test_every_kind_of_stored_record_still_reruns(file):
    loaded = fs.load(file.with_suffix(".npz"))
    assert same_tree(fs.rerun(loaded).inputs, loaded.inputs)
