"""Whatever NumPy, pandas, csv and SciPy write is read back exactly, or refused."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.io import mmwrite

import flowsim as fs

VARIABLES = ["x", "y", "z"]
FLOATS = st.floats(allow_nan=False, allow_infinity=False)


def tables(shapes):
    # Small whole numbers are those that are mistaken for labels.
    return arrays(float, shapes, elements=FLOATS, fill=st.nothing()) | arrays(
        int, shapes, elements=st.integers(-1, 3), fill=st.nothing()
    )


TABLES = tables(st.tuples(st.integers(1, 7), st.integers(1, 3)))
DELIMITERS = st.sampled_from([",", ",", ",", ";", "\t", " "])


def pick(draw, *options):
    return draw(st.sampled_from(options))


def by_numpy(draw, values, names, delimiter):
    np.savetxt(
        stream := io.StringIO(),
        values,
        pick(draw, "%.18e", "%.17g", "%+30.17E"),
        delimiter,
        pick(draw, "\n", "\r\n"),
        header=delimiter.join(names or []),
        comments=pick(draw, "# ", "#", "% ", ""),
    )
    return stream.getvalue()


def by_pandas(draw, values, names, delimiter):
    n = len(values)
    index = pick(draw, range(n), range(3 * n, 0, -3), [f"row {k}" for k in range(n)])
    frame = pd.DataFrame(values, index, names)
    for _ in range(pick(draw, 0, 0, 1, 2)):  # each round trip keeps the labels as a column
        frame = pd.read_csv(io.StringIO(frame.to_csv()), dtype=str)
    return frame.to_csv(
        sep=delimiter,
        index=draw(st.booleans()),
        decimal="," if delimiter == ";" else ".",
        quoting=pick(draw, csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC),
    )


def by_csv(draw, values, names, delimiter):
    quoting = pick(draw, csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC)
    writer = csv.writer(stream := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([names or [], *values.tolist()])
    return stream.getvalue()


@pytest.mark.parametrize("write", [by_numpy, by_pandas, by_csv])
@given(TABLES, DELIMITERS, st.booleans(), st.booleans(), st.data())
def test_tables(tmp_path_factory, write, values, delimiter, has_names, as_starts, data):
    variables = VARIABLES[: values.shape[1]]
    order = data.draw(st.permutations(range(len(variables)))) if has_names else slice(None)
    spell = pick(data.draw, str, str.upper, "x0.{}".format, "{}_0".format)
    names = [spell(variables[k]) for k in order] if has_names else None
    text = write(data.draw, values[:, order], names, delimiter)
    file = tmp_path_factory.getbasetemp() / "written.csv"
    file.write_text(text, pick(data.draw, "utf-8", "utf-8-sig"), newline="")
    try:
        found = fs.read_array(file, order=variables if as_starts else ())
    except fs.InputError as error:
        message = str(error)
    else:
        expected = values if as_starts else values[:, order]
        assert found.tolist() == np.atleast_1d(expected.squeeze()).tolist()
        return
    assert delimiter != "," or "may be data" in message
    assert delimiter != "," or not (has_names and as_starts)


@given(
    tables(st.integers(2, 4).map(lambda n: (n, n))),
    st.sampled_from(["general", "symmetric", "skew-symmetric"]),
    st.sampled_from([np.array, sparse.coo_array]),
    st.sampled_from(["e", "E", "D", "d"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_matrix_market(tmp_path_factory, values, symmetry, form, exponent, line_end):
    below = np.tril(values, -1)
    values = {"symmetric": np.tril(values) + below.T, "skew-symmetric": below - below.T}.get(
        symmetry, values
    )
    mmwrite(file := tmp_path_factory.getbasetemp() / "written.mtx", form(values), symmetry=symmetry)
    banner, rest = file.read_text().split("\n", 1)
    file.write_text(f"{banner}\n{rest.lower().replace('e', exponent)}", newline=line_end)
    found = fs.read_array(file)
    assert sparse.issparse(found) == (form is not np.array)
    assert (found.toarray() if sparse.issparse(found) else found).tolist() == values.tolist()
