from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx
from scipy import sparse
from scipy.io import mmwrite, savemat

import flowsim as fs
from tests.closed_forms import diagonal_time
from tests.interface.test_command import flowsim, strict_json

TABLE = np.array([[1.5, -2], [3e-5, 4], [5, 6.25]])
CLEAN = "x,y\n1.5,-2\n3e-5,4\n5,6.25\n"
WRITERS = {
    "csv": lambda file, a: np.savetxt(file, a, delimiter=","),
    "npy": np.save,
    "mat": lambda file, a: savemat(file, {"M": a}),
    "mtx": mmwrite,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", WRITERS)
@given(
    arrays(
        float,
        st.tuples(st.integers(2, 4), st.integers(2, 4)),
        elements=st.floats(-1e100, 1e100, allow_subnormal=False),
    )
)
def test_what_other_libraries_write_is_read_back(tmp_path_factory, kind, values):
    WRITERS[kind](file := tmp_path_factory.getbasetemp() / f"a.{kind}", values)
    assert fs.read_array(file).tolist() == values.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("x,y\n", ""),
        CLEAN.replace("\n", ",\n"),
        "\n" + CLEAN.replace("4\n", "4\n,\n\n") + ",\n",
        '"x","y"\n"1.5","-2"\n"3E-05", 4\n5 ,6.25',
        CLEAN.replace("-2", "−2"),
        "y,x\n-2,1.5\n4,3e-5\n6.25,5\n",
    ],
)
def test_csv_as_people_save_it(text):
    Path("A.CSV").write_text(text, "utf-8", newline="")
    assert fs.read_array("A.CSV", order=["x", "y"]).tolist() == TABLE.tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(",", ";"), "line 2.*separate cells with commas"),
        (CLEAN.replace(",", "\t"), "separate cells with commas"),
        ("1,5;-2\n3;4,5\n", "line 1.*1234.5"),
        ('x,y\n"1,5",-2\n', "line 2.*1234.5"),
        ("x\n1,5\n2\n", "line 2 has 2 cells"),
        ("My starts\n" + CLEAN, "no title"),
        ("My starts,\n" + CLEAN, "line 2.*only the first row"),
        (CLEAN.replace("-2", ""), "line 2.*empty"),
        (CLEAN.replace("-2", "NaN"), "finite"),
        (CLEAN[:-6], "line 4 has 1 cells"),
        (pd.DataFrame(TABLE).to_csv(index=False), "numbers of the columns"),
        ("x,y\n", "no numbers"),
        ("", "no numbers"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_csv_that_could_be_misread(text, cause):
    Path("a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(fs.InputError, match=rf"a\.csv: .*{cause}"):
        fs.read_array("a.csv")


@pytest.mark.parametrize("kind", ["npy", "mat", "mtx"])
def test_a_file_that_is_cut_short(kind):
    WRITERS[kind](file := Path(f"a.{kind}"), TABLE)
    file.write_bytes(file.read_bytes()[:-12])
    with pytest.raises(fs.InputError, match=rf"a\.{kind}: it is damaged"):
        fs.read_array(file)


def test_other_refusals():
    np.save("object.npy", np.array([{}]), allow_pickle=True)
    np.save("complex.npy", 1j * TABLE)
    savemat("two.mat", {"A": TABLE, "b": [1, 2, 3]})
    Path("huge.mtx").write_text("%%MatrixMarket matrix array real general\n9999999 9999999\n1\n")
    Path("new.mat").write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM" + bytes(400))
    for arguments, cause in {
        ("object.npy",): "Python objects",
        ("complex.npy",): "real numbers",
        ("two.mat",): "name one of its variables: A, b",
        ("two.mat", "a"): "Did you mean 'A'",
        ("huge.mtx",): "more than",
        ("new.mat",): "-v7",
        ("book.xlsx",): "Known: .csv",
    }.items():
        with pytest.raises(fs.InputError, match=cause):
            fs.read_array(*arguments)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_matrix_and_starts_through_the_command(kind):
    matrix = np.diag([1.0, 2])
    WRITERS[kind](f"A.{kind}", sparse.coo_array(matrix) if kind in ("mat", "mtx") else matrix)
    WRITERS[kind](f"starts.{kind}", TABLE)
    command = f"verify --p 3 --q 1.5 --A A.{kind} --x0 starts.{kind} --json --save out.npz"
    report = strict_json(flowsim(command))
    assert report["settling_time"] == approx([diagonal_time([1, 2], x, 3, 1.5) for x in TABLE])
    assert strict_json(flowsim(command)) == strict_json(flowsim("show out.npz --rerun --json"))


def test_a_scenario_finds_its_files_beside_it():
    Path("study").mkdir()
    frame = pd.DataFrame({"id": list("abc"), "u": TABLE[:, 0], "v": TABLE[:, 1], "y": [1, 0, 2]})
    frame.to_csv("study/data.csv", index=False)
    Path("study/start.csv").write_text("3\n4\n")
    Path("study/fit.toml").write_text(
        'flow = "genflow"\naction = "simulate"\nx0 = "start.csv"\nplots = []\n'
        'problem = { name = "least-squares", A = "data.csv:u,v", b = "data.csv:y" }'
    )
    run = fs.run_scenario("study/fit.toml")["fit"]
    assert (run.x0.tolist(), run.final_x) == ([3, 4], approx(np.linalg.lstsq(TABLE, [1, 0, 2])[0]))


def test_a_column_of_starts_for_one_variable():
    np.savetxt("starts.csv", [1, 2, 3])
    assert len(strict_json(flowsim("verify --f x^2 --x0 starts.csv --json"))["settling_time"]) == 3


PLUGIN = """
from pathlib import Path
import flowsim as fs
Path("ran").touch()

@fs.register_problem("bowl")
def bowl(depth=1):
    return fs.expression("depth*x^2/2", parameters={"depth": depth})
"""


def test_a_scenario_runs_python_only_if_allowed():
    Path("mine.py").write_text(PLUGIN)
    Path("s.toml").write_text('python = "mine.py"\nflow = "genflow"\nproblem = "bowl"\nx0 = [1]')
    refused = flowsim("run s.toml")
    assert (refused.exit_code, "--allow-python" in refused.stderr) == (2, True)
    with pytest.raises(fs.InputError, match=r"mine\.py"):
        fs.run_scenario("s.toml")
    assert not Path("ran").exists()
    assert strict_json(flowsim("run s.toml --allow-python --json"))["s"]["mu"] == 1
    command = "--python mine.py verify --problem bowl --param depth=3 --x0 1 --json"
    assert strict_json(flowsim(command))["mu"] == approx(3)
