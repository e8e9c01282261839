"""Finished work survives the terminal, the disk and other writers."""

import contextlib
import dataclasses
import errno
import io
import os
import re
import resource
import shlex
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.main import get_command
from typer.testing import CliRunner

import flowsim as fs
from flowsim.interface.cli.app import app
from flowsim.results.summary import as_text
from tests.interface.test_command import flowsim, strict_json

FLOW, SQUARE = fs.flow("genflow", p=3, q=1.5), fs.expression("x^2")
SWEEP = "sweep --f x^2 --distances 1,10 --workers 1"
SCENARIO = """
flow = "genflow"
problem = { formula = "x^2" }
x0 = [1]

[[study]]
name = "first"
action = "sweep"
plots = []

[[study]]
name = "second"
"""
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    fs.verify(FLOW, SQUARE, [1])  # so that nothing compiles under a limit
    for name in "work", "temporary":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    Path("two.toml").write_text(SCENARIO)


def command(flags, **how):
    arguments = [sys.executable, "-m", "flowsim", *shlex.split(flags)]
    return subprocess.run(arguments, **{"stderr": subprocess.PIPE, "text": True} | how)


def written(folder="."):
    return set(os.listdir(folder)) - {"two.toml"}


def kept_instead(text):
    return re.findall(r"is in (\S+) instead", text)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_tables_print_in_any_encoding(encoding):
    flags = "verify --f θ^2 --x0 1 --save a.npz"
    narrow = CliRunner(charset=encoding).invoke(app, flags.split(), catch_exceptions=False)
    report = fs.load("a.npz")
    assert narrow.exit_code == 0
    for part in "Verdict: holds", f"{report.settling_time:.7g}", "-----", r"\u03b8^2":
        assert part in narrow.stdout
    assert "genflow-m" in CliRunner(charset=encoding).invoke(app, ["list"]).stdout
    with contextlib.redirect_stdout(stream := io.TextIOWrapper(io.BytesIO(), encoding)):
        print(report, flush=True)
    assert stream.buffer.getvalue() == narrow.stdout_bytes
    assert "θ^2" in flowsim("show a.npz").stdout


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as stream:
        yield stream


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "code", "files"),
    [
        (f"{SWEEP} --csv out/a.csv --save out/a.npz", 0, {"a.csv", "a.npz"}),
        ("verify --f x^2 --x0 3 --time-bound 0.01 --json --plot out/a.svg", 3, {"a.svg"}),
        ("run two.toml --out out", 0, {"first.npz", "first.csv", "second.npz", "two.png"}),
    ],
)
def test_a_closed_pipe_costs_neither_files_nor_the_exit_code(flags, code, files, closed_pipe):
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    ended = command(flags, stdout=closed_pipe, stderr=closed_pipe, env=environment)
    assert (ended.returncode, written("out")) == (code, files)


@pytest.mark.slow
def test_streams_that_are_closed_from_the_start():
    ended = command(f"{SWEEP} --csv a.csv", preexec_fn=lambda: os.closerange(1, 3))
    assert (ended.returncode, written()) == (0, {"a.csv"})


@contextlib.contextmanager
def size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.slow
@pytest.mark.parametrize("is_redirected", [False, True])
def test_with_no_room_anywhere_the_verdict_and_the_name_are_told(is_redirected):
    with open("../log", "w") as log, size_limit(100):
        output = log if is_redirected else subprocess.PIPE
        ended = command("verify --f x^2 --x0 1 --save a.npz", stdout=output)
    assert "Verdict: holds" in (ended.stderr if is_redirected else ended.stdout)
    assert "a.npz could not be written: File too large" in ended.stderr
    assert (ended.returncode, written(), written("../temporary")) == (2, set(), set())


@pytest.fixture
def full_disk(monkeypatch):
    """The working folder is full for as long as this list is not empty. The others have room."""
    is_full, sync = [True], os.fsync

    def failing(descriptor):
        here = [path.stat() for path in Path().rglob("*")]
        if is_full and any(os.path.samestat(os.fstat(descriptor), other) for other in here):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)
    return is_full


def test_what_a_full_disk_refuses_is_kept_elsewhere(full_disk):
    ended = flowsim(f"{SWEEP} --save a.npz --csv a.csv --json")
    result, table = kept_instead(ended.stderr)
    assert (ended.exit_code, written()) == (2, set())
    assert "a.npz could not be written: No space left" in ended.stderr
    assert fs.load(result).to_dict() == strict_json(ended)
    assert Path(table).read_text().count("settled") == 16


def test_a_scenario_goes_on_past_a_full_disk(full_disk):
    Path("two.toml").write_text(SCENARIO + "plots = []")
    ended = flowsim("run two.toml")
    kept = kept_instead(ended.stderr)
    assert (ended.exit_code, "Verdict: holds" in ended.stdout) == (2, True)
    assert [Path(file).name for file in kept] == ["first.npz", "first.csv", "second.npz"]
    assert fs.load(kept[2]).verdict == "holds"


def test_training_outlasts_a_full_disk(full_disk):
    ended = flowsim("train --times 0.01 --samples 20 --hidden 2 --save a.npz --json")
    assert (ended.exit_code, written()) == (2, set())
    assert fs.load(*kept_instead(ended.stderr)).to_dict() == strict_json(ended)


def test_a_failed_save_names_its_file_and_keeps_the_old_one(full_disk):
    Path("a.npz").write_text("old")
    with pytest.raises(OSError, match=r"No space left on device: 'a\.npz'"):
        fs.simulate(FLOW, SQUARE, [1]).save("a.npz", overwrite=True)
    assert (written(), Path("a.npz").read_text()) == ({"a.npz"}, "old")


def square_that(acts):
    """x², which calls ``acts`` when the run from 7 starts."""

    def gradient(x):
        if x[0] == 7:
            acts()
        return 2 * x

    return fs.function(lambda x: x @ x, gradient)


def test_a_sweep_returns_its_rows_when_the_disk_fills(full_disk, caplog):
    full_disk.clear()
    problem = square_that(lambda: full_disk.append(True))
    rows = fs.sweep(FLOW, problem, [[1], [7]], checkpoint="a.npz", workers=1)
    assert rows.status.tolist() == ["settled"] * 2
    assert "a.npz could not be written" in caplog.text
    assert fs.load(*kept_instead(caplog.text)).to_dict() == rows.to_dict()
    assert fs.load("a.npz").interrupted


def test_a_sweep_saves_once_there_is_room_again(full_disk):
    rows = fs.sweep(FLOW, square_that(full_disk.clear), [[1], [7]], checkpoint="a.npz", workers=1)
    assert fs.load("a.npz").to_dict() == rows.to_dict()
    assert (written(), written("../temporary")) == ({"a.npz"}, set())


@pytest.mark.parametrize("action", ["simulate", "sweep"])
def test_ctrl_c_during_the_last_save_lets_it_finish(action, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def arm():
        monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))

    fs.register_problem("armed")(lambda: square_that(arm))
    assert flowsim(f"{action} --problem armed --x0 1 --x0 7 --save a.npz").exit_code == 130
    assert not fs.load("a.npz").interrupted


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "mine.py").write_text("print('mine ran')")
    (home / "two.toml").write_text(f'python = "~/mine.py"\n{SCENARIO}plots = []')
    np.save(home / "starts.npy", [[1.0], [2.0]])
    for flags in [
        "--python=~/mine.py sweep --f x^2 --x0=~/starts.npy --save=~/a.npz",
        "sweep --f x^2 --x0=~/starts.npy --save=~/a.npz --csv=~/a.csv",  # it resumes
        "show ~/a.npz --plot=~/a.svg",
        "run ~/two.toml --out=~/out --allow-python",
    ]:
        assert flowsim(flags).exit_code == 0
    assert "different files" in flowsim(f"show ~/a.npz --csv {home}/a.npz --overwrite").stderr
    assert "other inputs" in flowsim(f"{SWEEP} --save=~/a.npz").stderr
    fs.run_scenario("~/two.toml", "~/again", allow_python=True)
    for _ in range(2):
        fs.sweep(FLOW, SQUARE, [1], checkpoint="~/b.npz")
    assert written(home) >= {"a.npz", "a.csv", "a.svg", "b.npz", "out", "again"}
    assert written() == set()


@pytest.mark.parametrize("flag", ["--save", "--csv", "--plot"])
@pytest.mark.parametrize("name", ["pipe.png", "link.png"])
def test_a_pipe_is_not_replaced(flag, name):
    os.mkfifo("pipe.png")
    os.symlink("pipe.png", "link.png")
    ended = flowsim(f"{SWEEP} {flag} {name} --overwrite")
    assert stat.S_ISFIFO(os.stat(name).st_mode)
    assert (ended.exit_code, ended.stdout) == (2, "")
    assert f"{name} is a pipe or a device" in ended.stderr
    with pytest.raises(FileExistsError, match="pipe"):
        fs.simulate(FLOW, SQUARE, [1]).save(name, overwrite=True)


def test_a_private_file_stays_private():
    Path("a.npz").touch(0o600)
    fs.simulate(FLOW, SQUARE, [1]).save("a.npz", overwrite=True)
    assert stat.S_IMODE(os.stat("a.npz").st_mode) == 0o600


@pytest.mark.parametrize("has_links", [True, False])
def test_of_two_writers_in_one_instant_one_is_refused(has_links, monkeypatch):
    runs, both = [fs.simulate(FLOW, SQUARE, [x]) for x in (1, 2)], threading.Barrier(2)
    access, link = os.access, os.link

    def in_step(*arguments):  # each has just found the name free
        both.wait(10)
        return access(*arguments)

    def no_link(*_):
        raise PermissionError(errno.EPERM, "as on a FAT disk")

    monkeypatch.setattr(os, "access", in_step)
    monkeypatch.setattr(os, "link", link if has_links else no_link)
    with ThreadPoolExecutor(2) as pool:
        errors = [saving.exception() for saving in [pool.submit(r.save, "a.npz") for r in runs]]
    assert sorted(isinstance(error, FileExistsError) for error in errors) == [False, True]
    assert fs.load("a.npz").to_dict() == runs[errors.index(None)].to_dict()
    assert written() == {"a.npz"}


@pytest.mark.parametrize("action", ["simulate", "sweep"])
def test_a_command_that_loses_its_name_keeps_both_results(action):
    rival = fs.simulate(FLOW, SQUARE, [2])
    fs.register_problem("slow")(lambda: square_that(lambda: rival.save("a.npz", overwrite=True)))
    ended = flowsim(f"{action} --problem slow --x0 1 --x0 7 --save a.npz --json")
    assert fs.load("a.npz").to_dict() == rival.to_dict()
    assert fs.load(*kept_instead(ended.stderr)).to_dict() == strict_json(ended)
    assert (ended.exit_code, len(written())) == (2, 2)


def _single_valued_flags():
    for name, action in get_command(app).commands.items():
        for flag in action.params:
            if flag.opts[0].startswith("--") and not (flag.multiple or flag.is_flag):
                yield name, flag.opts[0]


def test_no_flag_of_any_command_drops_a_first_value():
    program, flags = get_command(app), list(_single_valued_flags())
    assert {("iterate", "--x0"), ("train", "--seed"), ("run", "--out")} <= set(flags)
    for name, flag in flags:
        with pytest.raises(Exception, match=f"{flag} is given more than once"):
            program.main([name, flag, "1", f"{flag}=2"], standalone_mode=False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("iterate --method gd:step=0.1 --f x^2 --x0 1 --x0 2", "--x0 is given more than once"),
        ("simulate --f x^2 --x0 1 --p 3 --set p=5", "p is given twice"),
        ("simulate --problem rosenbrock --x0 1,1 --mu 1 --param mu=2", "mu is given twice"),
        ("iterate --method gd:step=0.1,name=adam --f x^2 --x0 1", "name is given twice"),
        ("train --times 0.01 --seed 1 --param seed=2", "seed is given twice"),
        ("train --times 0.01 --hidden 2 --param hidden=3", "hidden is given twice"),
        ("sweep --f x^2 --x0 1 --p 3 --grid flow.p=4,5", "p is given twice"),
        ("sweep --problem quadratic --x0 1,1 --param condition=2 --grid condition=3", "twice"),
        ("design --f x^2 --time 1 --p 3 --vary p=4,5", "p is given twice"),
        ("compare --with gd:step=0.1 --f x^2 --x0 1 --t-end 1", "--t-end goes with a flow"),
        ("compare --with gradient --f x^2 --x0 1 --steps 1", "--steps goes with a method"),
        ("race --with adam:step=1 --epochs 1 --tune-epochs 2", "goes with --tune"),
        ("race --with adam:step=1 --epochs 1 --discriminator-pace 2", "goes with --model cgan"),
        ("show a.npz --panel paths", "--panel goes with --plot"),
        ("show a.npz --rerun --folder .", "--folder goes with --rerun of a training run"),
    ],
)
def test_a_flag_is_never_dropped(flags, message):
    fs.simulate(FLOW, SQUARE, [1]).save("a.npz")
    ended = flowsim(flags)
    assert (ended.exit_code, ended.stdout) == (2, "")
    assert message in ended.stderr


def test_flags_that_a_scenario_has_no_use_for_are_mentioned():
    Path("two.toml").write_text(SCENARIO + "plots = []")
    ended = flowsim("run two.toml --size quick --data .")
    assert (ended.exit_code, ended.stderr.count("has no effect")) == (0, 2)


def _store_with_escapes(**changes):
    run, text = fs.simulate(FLOW, SQUARE, [1]), "a\x1b]0;title\x07\x9b2J\u202e\ud800"
    setup = dataclasses.replace(run.setup, **{"flow": text, "problem": text} | changes)
    dataclasses.replace(run, setup=setup, message=text).save("a.npz")


def test_stored_text_cannot_drive_the_terminal():
    _store_with_escapes()
    for text in flowsim("show a.npz").stdout, str(fs.load("a.npz")):
        assert r"a\x1b]0;title\x07\x9b2J\u202e" in text
        assert not CONTROLS.search(text)


@pytest.mark.slow
def test_nor_can_a_library_s_warning_about_it():
    _store_with_escapes(flow="a\x1bc", problem="b")
    ended = command("show a.npz --plot a.png", stdout=subprocess.PIPE)
    assert "Glyph 27" in ended.stderr
    assert not CONTROLS.search(ended.stdout + ended.stderr)


@settings(max_examples=40)
@given(st.text(st.characters(max_codepoint=0xFF) | st.sampled_from("\u202eθ"), max_size=12))
def test_no_text_in_a_summary_is_a_control(text):
    assert not CONTROLS.search(as_text([text, [{text: text}]]))
