"""What the plots draw is held against closed forms."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pytest import approx

import flowsim as fs
from tests.closed_forms import tau
from tests.interface.test_command import flowsim

GENFLOW = fs.flow("genflow", p=3, q=1.5)


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax, label):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_label().startswith(label)])


def pixels(result, kind):
    figure = Figure(layout="constrained")
    ax = result.plot(kind, ax=figure.subplots())
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    figure.savefig(image := io.BytesIO(), format="raw", dpi=40)
    return image.getvalue()


def test_arrival_times(ax):
    x0 = [1e-9, 1e-3, 1, -1e6]
    run = fs.simulate(GENFLOW, fs.quadratic(np.eye(4)), x0)
    exact = [max(0, tau(abs(x), 3, 1.5) - tau(1e-7, 3, 1.5)) for x in x0]
    assert drawn(fs.plot_arrivals(run, ax), "arrival")[:, 0] == approx(exact, rel=1e-4)
    assert fs.arrival_times(run, 0.01).times == approx(
        [0, 0, *(tau(x, 3, 1.5) - tau(0.01, 3, 1.5) for x in (1, 1e6))], rel=1e-4
    )


def test_arrival_times_far_from_the_origin():
    run = fs.simulate(GENFLOW, fs.expression("(x - 1e9)^2/2 + y^2/2"), [1e9 + 4, 1])
    assert fs.arrival_times(run).times == approx(
        [tau(x, 3, 1.5) - tau(1e-7, 3, 1.5) for x in (4, 1)], rel=1e-4
    )


@given(st.floats(2.1, 20), st.floats(1.2, 1.99), st.lists(st.floats(-4, 8), min_size=2, max_size=4))
def test_arrival_times_on_a_coarse_path_state_their_error(p, q, decades):
    problem, x0 = fs.function(lambda x: x @ x / 2, lambda x: x), 10.0 ** np.array(decades)
    times, errors = fs.arrival_times(fs.simulate(fs.flow("genflow", p=p, q=q), problem, x0), 1e-6)
    exact = np.array([tau(x, p, q) - tau(1e-6, p, q) for x in x0])
    assert (np.abs(times - exact) <= errors + 1e-3 * exact).all()


def test_arrival_times_of_gradient_flow():
    run = fs.simulate(fs.flow("gradient"), fs.expression("x^2/2 + y^2"), [1, 1])
    assert fs.arrival_times(run).times == approx(np.log(1e7) / [1, 2], rel=1e-4)


def test_the_envelope_is_attained_on_a_parabola(ax):
    fs.plot_envelope(fs.verify(GENFLOW, fs.expression("x^2/2"), [5]), ax)
    for label in ("V(t)", "envelope"):
        t, v = drawn(ax, label)[:-1:20].T
        assert t == approx(
            [tau(5, 3, 1.5) - tau(np.sqrt(2 * level), 3, 1.5) for level in v], abs=1e-6
        )
    assert drawn(ax, "Lemma 1")[0, 0] == approx(3.086, abs=1e-3)


def test_distance(ax):
    report = fs.verify(GENFLOW, fs.expression("(x - 7)^2/2"), [[8], [-993], [1e6 + 7]])
    expected = np.array([[d, tau(d, 3, 1.5)] for d in (1, 1e3, 1e6)])
    fs.plot_distance(report, ax)
    assert drawn(ax, "genflow") == approx(expected, rel=1e-5)
    assert drawn(ax, "sharp bound") == approx(expected, rel=1e-5)


def test_many_runs_become_a_band_and_failures_show(ax):
    points = fs.radial_starts([0], np.geomspace(1, 1e30, 31), directions=150)
    runs = fs.sweep(
        fs.flow("genflow", p=3, q=1.05), fs.expression("x^2/2"), points, workers=1, rtol=1e-3
    )
    distances, times = drawn(fs.plot_distance(runs, ax), "genflow, median").T
    assert times == approx([tau(d, 3, 1.05) for d in distances], rel=1e-2)
    assert drawn(ax, f"{(runs.status != 'settled').sum():,} without")[:, 0].min() > 1e15


def test_the_map_shows_the_slowest_start_on_sorted_axes(ax):
    grid = {"p": [10, 3, 4], "q": [1.9, 1.2]}
    runs = fs.sweep(GENFLOW, fs.expression("x^2/2"), [[1], [100]], grid=grid)
    expected = np.array([[tau(100, p, q) for p in (3, 4, 10)] for q in (1.2, 1.9)])
    assert np.array(fs.plot_map(runs, ax).collections[0].get_array()) == approx(expected, rel=1e-5)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("p", "q")
    curve = drawn(fs.plot_map(runs, Figure().subplots(), over=["q"]), "genflow")
    assert curve[:, 1] == approx(expected.max(axis=1), rel=1e-5)


def test_paths_and_their_contours(ax):
    problem = fs.expression("x^2 + 4*y^2")
    fs.plot_paths(fs.simulate(fs.flow("gradient"), problem, [1, 2]), ax, variables=["y", "x"])
    y, x = drawn(ax, "gradient").T
    assert y == approx(2 * x**4, abs=1e-4)
    (contours,) = ax.collections
    y, x = contours.get_paths()[7].vertices.T
    assert x**2 + 4 * y**2 == approx(contours.levels[7], rel=0.02)


def test_each_flow_has_one_colour_of_its_own():
    colours = []
    for name in fs.flow_names():
        report = fs.verify(fs.flow(name), fs.expression("x^2 + y^2"), [1, 2])
        kinds = ["paths", "envelope", "distance", *["arrivals"] * (name in ("genflow", "sign"))]
        axes = [report.plot(kind, ax=Figure().subplots()) for kind in kinds]
        colours += {
            line.get_color() for ax in axes for line in ax.lines if name in line.get_label()
        }
    assert len(set(colours)) == len(colours) == len(fs.flow_names())


AWKWARD = {
    "callable": lambda: fs.verify(
        GENFLOW, fs.function(lambda x: x @ x, lambda x: 2 * x, mu=2), [[1, 2], [3, 0]]
    ),
    "at rest": lambda: fs.verify(GENFLOW, fs.problem("rosenbrock"), [1, 1]),
    "domain": lambda: fs.verify(GENFLOW, fs.expression("x - log(x) + y^2"), [9, 9]),
    "huge": lambda: fs.verify(
        fs.flow("genflow"), fs.expression("x^2 + y^2"), [[1e150, 1], [1e-150, 0]]
    ),
    "many variables": lambda: fs.verify(
        fs.flow("gradient"), fs.problem("quadratic", n=25), np.ones(25)
    ),
    "one fails": lambda: fs.verify(fs.flow("genflow", q=1.05), fs.expression("x^2"), [[1], [1e20]]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_a_stored_result_draws_the_same_pictures(name, tmp_path):
    (report := AWKWARD[name]()).save(tmp_path / "report.npz")
    loaded = fs.load(tmp_path / "report.npz")
    for kind in ("paths", "envelope", "arrivals", "distance"):
        assert pixels(loaded, kind) == pixels(report, kind)


@pytest.mark.parametrize("kind", ["paths", "envelope", "distance"])
def test_a_run_that_diverges_can_be_drawn(kind):
    assert pixels(fs.verify(GENFLOW, fs.expression("y^2 - x^2"), [1, 1]), kind)


def test_a_plot_makes_its_own_axes_and_refuses_the_wrong_result():
    run = fs.simulate(GENFLOW, fs.expression("x^2"), [1])
    assert run.plot().figure is plt.gcf()
    for kind in ("map", "envelope", "contours"):
        with pytest.raises(ValueError, match=kind):
            run.plot(kind)


@pytest.mark.parametrize(
    ("suffix", "magic"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")]
)
def test_formats(tmp_path, suffix, magic):
    file = tmp_path / f"figure.{suffix}"
    assert (
        flowsim(
            f"verify --f x^2+y^2 --x0 1,2 --plot {file} --panel paths --panel envelope"
        ).exit_code
        == 0
    )
    assert file.read_bytes().startswith(magic)
    assert b"Type3" not in file.read_bytes()


def test_a_label_stays_text():
    problem = fs.expression("x^2")
    problem.name = text = r"=$\nosuch$ <b>[red]:smile:"
    for result in (fs.verify(GENFLOW, problem, [1]), fs.sweep(GENFLOW, problem, [1])):
        assert text in str(result)
        assert r"=$\nosuch$ &lt;b&gt;[red]:smile:" in result._repr_html_()
        assert text in result.plot().get_title()
        assert pixels(result, None)
