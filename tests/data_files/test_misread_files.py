"""Files that look like a clean one, but are not: each is read right, or refused with the doubt."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

import flowsim as fs
from flowsim.data_files import read_starts
from tests.interface.test_command import flowsim, strict_json

STARTS = np.array([[1.5, -2], [30, 4], [5, 6.25]])
SWAPPED = "-2,1.5\n4,30\n6.25,5\n"
FORMULA = "x^2+5*y^2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="a.csv"):
    Path(name).write_text(text, "utf-8", newline="")
    return name


@pytest.mark.parametrize(
    "header",
    [
        *["# y,x", "#y,x", "% y, x", "// y,x", "# y x", '# "y","x"', "Y,X", "# Y, X"],
        *["x0.y,x0.x", "X0.Y,X0.X", "# x0.y,x0.x", "start_y,start_x", "x0[y],x0[x]"],
        *["y0,x0", "y_0,x_0", "y(0),x(0)", "y [m],x [m/s]", "# columns: y,columns: x"],
        *["# My starts\n# y,x", "# y,x\n# drawn, then rounded", "# x and y, swapped\ny,x"],
    ],
)
def test_starts_are_taken_by_name(header):
    assert fs.read_array(saved(f"{header}\n{SWAPPED}"), order="xy").tolist() == STARTS.tolist()


@pytest.mark.parametrize(
    ("header", "variables"),
    [
        ("X,x", ["x", "X"]),
        ("x0.x1,x0.x0", ["x0", "x1"]),
        ("x0.a_2,x0.a_1", ["a_1", "a_2"]),
        ("X_10,X_1", ["x1", "x10"]),
        ("V1,V2", ["v2", "v1"]),
        ("x2,x1", []),
    ],
)
def test_variables_with_names_that_are_easily_confused(header, variables):
    found = read_starts(saved(f"{header}\n{SWAPPED}"), Path(), variables)
    assert found.tolist() == STARTS.tolist()


@pytest.mark.parametrize(
    "header", ["a,b", "# a,b", "y,z", "y,Y", "vy,vx", "x0.y,final_x.x", "x2,x1", "V2,V1", "y,"]
)
def test_a_header_that_does_not_name_the_variables(header):
    with pytest.raises(fs.InputError, match=r"variables are x, y.*FILE:NAME,NAME"):
        fs.read_array(saved(f"{header}\n{SWAPPED}"), order="xy")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# first y and then x\n" + SWAPPED, "line 1 speaks of the variables"),
        ("# y,x\nV1,V2\n" + SWAPPED, "line 1 speaks of the variables"),
        (pd.Series({"y": 1.5, "x": 2}).to_csv(), "transpose"),
        ("x\n1\n2\n", "variables are x, y"),
        ("y;x\n1;2\n", "line 2: separate cells with commas"),
        ("My starts,\ny,x\n1,2\n", "line 2.*delete any title"),
    ],
)
def test_other_starts_in_doubt(text, cause):
    with pytest.raises(fs.InputError, match=cause):
        fs.read_array(saved(text), order="xy")


def starts_by_command(file):
    return strict_json(flowsim(f"simulate --f {FORMULA} --x0 {file} --json"))["x0"]


def starts_by_scenario(file):
    keys = f'flow = "genflow"\naction = "simulate"\nplots = []\nx0 = "{file}"\n'
    scenario = saved(keys + f'problem = {{ formula = "{FORMULA}" }}', "s.toml")
    return fs.run_scenario(scenario)["s"].x0.tolist()


@pytest.mark.parametrize("starts_by", [starts_by_command, starts_by_scenario])
@pytest.mark.parametrize("header", ["# y,x", "Y,X", "x0.y,x0.x"])
def test_named_starts_on_each_interface(starts_by, header):
    assert starts_by(saved(f"{header}\n-2,1.5\n")) == [1.5, -2]


def test_the_command_refuses_strange_names_until_they_are_chosen():
    saved("b,a\n-2,1.5\n")
    refused = flowsim(f"simulate --f {FORMULA} --x0 a.csv")
    assert (refused.exit_code, "variables are x, y" in refused.stderr) == (2, True)
    assert starts_by_command("a.csv:a,b") == [1.5, -2]


def test_the_table_of_a_sweep_gives_its_starts():
    fs.sweep(fs.flow("genflow"), fs.expression(FORMULA), STARTS).to_pandas().to_csv("a.csv")
    assert fs.read_array("a.csv", order="yx").tolist() == STARTS[:, ::-1].tolist()


WHOLE = np.array([[7, 2], [3, 4], [5, 6], [9, 1], [8, 8]])
FRAME = pd.DataFrame(STARTS, columns=["a", "b"])


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        (pd.DataFrame(WHOLE).to_csv(index=False), "line 1 may be data.*write 0 as 0.0.*delete it"),
        (pd.Series([1.5, 2]).to_csv(index=False), "line 1 may be data"),
        (pd.Series([3, 2]).to_csv(index=False), "line 1 may be data"),
        (pd.Series([1.5, np.nan, 3], name="b").to_csv(index=False), "line 3: its value is missing"),
        ('"1","2"\n1.5,2\n3,4\n', "line 1 may be data, or names"),
        (pd.Series(np.arange(12.0), name=3).to_csv(index=False), "write 3 as 3.0"),
        (pd.DataFrame(np.eye(12, 2), columns=[2019, 2021]).to_csv(index=False), "line 1 may be"),
        (FRAME.iloc[::-1].to_csv(header=False), "first column may be data"),
        (",a,b\nu,1,2\nv,3,4\nAll,4,6\n", "may be data, or a total"),
        ('"0","1"\n1e-05,3e+20\n', "line 1 may be data"),
        ("# my data\n0\n1.5\n", "line 2 may be data"),
        ("a,a\n0,1\n3,4\n", "line 2 may be data"),
        (pd.DataFrame(STARTS, columns=[2, 1]).to_csv(index=False), "write 2 as 2.0"),
        (FRAME.to_csv(header=False), "first column may be data.*row of names.*index=False"),
        (pd.DataFrame(WHOLE).to_csv(header=False), "first column may be data"),
        ('"1",1.5,2\n"2",3,4\n', "first column may be data.*row.names=FALSE"),
        (FRAME.reset_index().to_csv(index=False), "'index' may be data.*FILE:NAME"),
        ('"X","a"\n1,1.5\n2,7\n', "'X' may be data"),
        (",b\n1.5,2\n3,4\n", "no name may be data"),
        (",Title,\n1,2,3\n4,5,6\n", "no name may be data"),
        (",1.5,2\n3,4,5\n", "line 1.*empty"),
        ("NA,NA\n3,4\n", "line 1: 'NA' is not a number"),
        ("#N/A\n3\n4\n", "line 1: '#N/A' is not a number"),
        ("a\n3\n#DIV/0!\n4\n", "line 3: '#DIV/0!' is not a number"),
        ("–1,–2\n3,4\n", "line 1.*not a number"),
        ("a\n2020_01\n", "line 2.*not a number"),
    ],
)
def test_tables_in_doubt(text, doubt):
    with pytest.raises(fs.InputError, match=doubt):
        fs.read_array(saved(text))


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ('a,note\n1,"5 inch\n2,fine\n', "line 2.*close every quote"),
        ("t,a\n1,2\n#3,4\n", "line 3 may be data or a comment"),
        ("t,a\n# old run, 3\n1,2\n", "line 2 may be data or a comment"),
        ("who,a\nAnn,2\nBob,3\nTotal,5\n", "line 4 may be data, or a total"),
    ],
)
def test_rows_in_doubt_beside_the_chosen_column(text, doubt):
    with pytest.raises(fs.InputError, match=doubt):
        fs.read_array(saved(text), "a")


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_csv(),
        FRAME.rename_axis("Unnamed: 0").to_csv(),
        FRAME.rename_axis("Unnamed: 0").reset_index().to_csv(),
        FRAME.set_axis([7, 3, 90]).rename_axis("Unnamed: 0.1").to_csv(),
        FRAME.set_axis(list("pqr")).to_csv(),
        FRAME.set_axis(pd.date_range("2020", periods=3)).to_csv(),
        FRAME.set_axis(pd.MultiIndex.from_arrays([[0, 0, 1], [5, 6, 5]])).to_csv(),
        pd.DataFrame(STARTS).to_csv(),
        pd.DataFrame(STARTS).rename_axis("Unnamed: 0").to_csv(),
        '"","V1","V2"\n"1",1.5,-2\n"2",30,4\n"3",5,6.25\n',
        "...1,a,b\n1,1.5,-2\n2,30,4\n3,5,6.25\n",
        "#,a,b\n1,1.5,-2\n2,30,4\n3,5,6.25\n",
    ],
)
def test_row_labels_are_dropped(text):
    assert fs.read_array(saved(text)).tolist() == STARTS.tolist()


def test_row_labels_are_no_feature_of_a_regression():
    FRAME.rename_axis("Unnamed: 0").to_csv("A.csv")
    saved("b\n1\n0\n2\n", "b.csv")
    command = "simulate --problem least-squares --A A.csv --b b.csv --x0 1,1 --json"
    fitted = np.linalg.lstsq(STARTS, [1, 0, 2])[0]
    assert strict_json(flowsim(command))["final_x"] == pytest.approx(fitted)


@pytest.mark.parametrize(
    ("text", "names", "order", "expected"),
    [
        ("0.0,1\n2,3\n", [], "", [[0, 1], [2, 3]]),
        ("0,1\n2,3\n4,5\n", ["1"], "", [3, 5]),
        ("0,1,target\n2,3,4\n", ["0", "target"], "", [2, 4]),
        ("index,a\n0,2\n1,3\n", ["index", "a"], "", [[0, 2], [1, 3]]),
        ("0,1\n", [], "", [0, 1]),
        ("0\n5\n", [], "xy", [0, 5]),
        ("x0\n3\n5\n", [], "xy", [3, 5]),
        ("# y,x\n0,1\n2,3\n", [], "xy", [[1, 0], [3, 2]]),
        ("# seed 1234 of 9999\n1,2\n# the end\n", [], "xy", [1, 2]),
        ("0,0\n1,1.5\n2,3\n", [], "xy", [[0, 0], [1, 1.5], [2, 3]]),
        ("0,0\n1,1\n2,2\n", [], "", [[0, 0], [1, 1], [2, 2]]),
        ("1,2\n0.5,1.5\n", [], "", [[1, 2], [0.5, 1.5]]),
        ("X,Y\n1,5\n2,7\n", [], "", [[1, 5], [2, 7]]),
        ("# of rooms,1stFlrSF\n3,80\n", ["1stFlrSF", "# of rooms"], "", [80, 3]),
        ('who,a\n"Ann, ""A""\nB",1\n#2,2\n% fat,3\n', ["a"], "", [1, 2, 3]),
    ],
)
def test_what_is_in_no_doubt_is_read(text, names, order, expected):
    assert fs.read_array(saved(text), *names, order=order).tolist() == expected


def market(text):
    matrix = fs.read_array(saved(f"%%MatrixMarket matrix {text}", "a.mtx"))
    return (matrix.toarray() if sparse.issparse(matrix) else matrix).tolist()


@pytest.mark.parametrize(
    ("field", "entry", "value"),
    [("real", "1.5D+03", 1500), ("real", "+.25d-1", 0.025), ("integer", "2e3", 2000)],
)
def test_matrix_market_numbers_are_read_whole(field, entry, value):
    assert market(f"array {field} general\n2 1\n{entry}\n1\n") == [value, 1]
    assert market(f"coordinate {field} symmetric\n2 2 1\n2 1 {entry}\n") == [[0, value], [value, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("array real general\n2 1\n2,75\n1\n", "line 3.*'2,75'.*1234.5"),
        ("coordinate real general\n% note\n2 2 1\n1 1 2,75\n", "line 4.*2,75"),
        ("array real general\n2 1\n1\n1.5-300\n", "line 4"),
        ("array real general\n2 1\n1/3\n1\n", "line 3"),
        ("array real general\n2 1\n0x10\n1\n", "line 3"),
        ("array real general\n2 1\n1 2\n3 4\n", "line 3 must hold just a number"),
        ("array integer general\n2 1\n2.75\n1\n", "declared integer, but holds 2.75"),
        ("array real symmetric\n2 2\n1\n2\n", "2 entries.*calls for 3"),
        ("coordinate real general\n2 2 1\n1 1 1 000\n", "line 3"),
        ("coordinate real general\n2 2 1\n1 1.5 7\n", r"no entry \(1, 1.5\)"),
        ("coordinate pattern general\n2 2 1\n1 1 7\n", "just a row and a column"),
        ("coordinate real symmetric\n2 2 2\n1 2 5\n2 1 5\n", r"both \(1, 2\) and \(2, 1\)"),
        ("coordinate real skew-symmetric\n2 2 1\n1 1 7\n", "diagonal"),
        ("coordinate real general\n2 2 1\n1 1 1e999\n", "finite"),
        ("coordinate complex general\n2 2 1\n1 1 1 2\n", "real numbers"),
    ],
)
def test_matrix_market_in_doubt(text, cause):
    with pytest.raises(fs.InputError, match=cause):
        market(text)


def test_matlab_files_that_are_not_real_matrices():
    savemat("complex.mat", {"A": sparse.csc_array(1j * STARTS)})
    saved("# Created by Octave 9.2.0\n# name: A\n# type: matrix\n" * 4, "text.mat")
    for file, cause in {"complex.mat": "real numbers", "text.mat": "Octave.*-v7"}.items():
        with pytest.raises(fs.InputError, match=cause):
            fs.read_array(file)


@pytest.mark.parametrize("kind", ["csv", "npy"])
def test_a_large_table_takes_about_the_memory_of_its_array(kind):
    row = np.arange(51) + 0.5
    saved((",".join(map(str, row)) + "\n") * 10_000)
    np.save("a.npy", expected := np.tile(row, (10_000, 1)))
    read = fs.read_array  # whose import is not to be counted
    tracemalloc.start()
    try:
        found = read(f"a.{kind}")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, expected)
    assert peak < 1.5 * expected.nbytes


def test_a_fault_far_down_a_table_names_its_line():
    for row, cause in {"1,2,3": "empty above", "1": "1 cells", "1,2,,4": "4 cells"}.items():
        with pytest.raises(fs.InputError, match=f"line 9001 .*{cause}"):
            fs.read_array(saved("1.5,2,\n" * 9000 + row))
