"""The suites. An objective is described by data, which flowsim and the peers each read."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

import flowsim as fs
from tests import reference

GTOL, ERROR = reference.DATA["gtol"], 1e-5
SWEEP, SAMPLE = 10_000, 64  # starts, and how many of them the peers run
MILD, STEEP = (3, 1.5), (10, 1.98)


@dataclass(eq=False)
class Objective:
    """A formula, or xᵀAx/2, to which a callable adds Σ log cosh x."""

    A: object = None
    expression: str = ""
    variables: tuple = ()
    maximize: tuple = ()
    is_callable: bool = False
    calls: int = 0

    def gradient(self, x):
        self.calls += 1
        return self.A @ x + np.tanh(x)

    def value(self, x):
        return x @ (self.A @ x) / 2 + np.sum(np.logaddexp(x, -x))

    @functools.cached_property
    def problem(self):
        if self.is_callable:
            return fs.function(self.value, self.gradient)
        if self.expression:
            return fs.expression(self.expression, self.variables, maximize=self.maximize)
        return fs.quadratic(self.A)


@dataclass(eq=False)
class Case:
    name: str
    objective: Objective
    flow_name: str
    pq: tuple
    starts: np.ndarray  # one in each row
    published: float | None = None  # the time to gtol

    @functools.cached_property
    def flow(self):
        return fs.flow(self.flow_name, p=self.pq[0], q=self.pq[1])

    def times(self, rtol):
        """flowsim's, for the starts that the peers run."""
        problem, starts = self.objective.problem, self.starts[:SAMPLE]
        return [fs.simulate(self.flow, problem, x0, rtol=rtol).time_to_tol for x0 in starts]


def _rotated(rng, n, condition):
    rotation = np.linalg.qr(rng.standard_normal((n, n)))[0]
    matrix = rotation * np.geomspace(1, condition, n) @ rotation.T
    return (matrix + matrix.T) / 2


def _coupled(rng, n):
    """A formula whose variables form a ring of quartic springs, with ripples."""
    x, c = [f"x{i}" for i in range(n)], rng.uniform(0.3, 2, (n, 4)).round(3)
    terms = (
        f"{a}*({x[i]} - {b})^2 + {k}*({x[i]} - {x[i - 1]})^4/4 + {w}*cos({x[i]} + {x[i - 1]})/8"
        for i, (a, b, k, w) in enumerate(c)
    )
    return Objective(expression=" + ".join(terms), variables=tuple(x))


def _cases(label, objective, flows, starts):
    for name, pq in flows:
        yield Case(f"{label}/{name}/p{pq[0]}", objective, name, pq, np.atleast_2d(starts))


def references(_seed):
    objectives = {
        name: Objective(
            np.array(entry["A"]) if "A" in entry else None,
            *(entry.get(key, ()) for key in ("expression", "variables", "maximize")),
        )
        for name, entry in reference.DATA["problems"].items()
    }
    for case in reference.CASES:
        if len(case["x0"]) > 1:
            pq, start = tuple(case["parameters"][k] for k in "pq"), np.array([case["x0"]], float)
            objective = objectives[case["problem"]]
            yield Case(case["id"], objective, case["flow"], pq, start, case["time_to_tol"])


def fresh(seed):
    rng = np.random.default_rng(seed)
    for k, flow in enumerate(["genflow", "genflow-m", "fxts-gf"] * 2):
        n = int(rng.integers(2, 11))
        objective = _coupled(rng, n) if k < 3 else Objective(_rotated(rng, n, rng.uniform(3, 300)))
        drawn = [(round(p, 1), round(rng.uniform(1.5, 1.98), 2)) for p in rng.uniform(2.5, 12, 3)]
        start = rng.standard_normal(n) * 10 ** rng.uniform(0, 1.5)
        yield from _cases(f"fresh{seed}-{k}-n{n}", objective, [(flow, pq) for pq in drawn], start)


_USUAL = [("genflow", MILD), ("genflow", STEEP), ("fxts-gf", STEEP)]


def sweeps(seed):
    rng = np.random.default_rng(seed)
    for n, objective in (2, _coupled(rng, 2)), (10, Objective(_rotated(rng, 10, 30))):
        starts = rng.standard_normal((SWEEP, n)) * 10 ** rng.uniform(0, 1.5, (SWEEP, 1))
        yield from _cases(f"sweep{seed}-n{n}", objective, _USUAL, starts)


def dense(seed):
    rng = np.random.default_rng(seed)
    for n in 100, 500:
        objective = Objective(_rotated(rng, n, 100))
        yield from _cases(f"dense{seed}-n{n}", objective, _USUAL, rng.standard_normal(n))


def graphs(seed, n=10_000):
    """Laplacians plus the identity: of a chain, and of a ring with as many random chords."""
    rng, nodes = np.random.default_rng(seed), np.arange(n)
    chords = np.hstack([[nodes, np.roll(nodes, 1)], rng.integers(n, size=(2, n))])
    for label, ends in {"chain": [nodes[:-1], nodes[1:]], "graph": chords}.items():
        edges = sparse.coo_array((np.ones(len(ends[0])), tuple(ends)), shape=(n, n))
        matrix = sparse.csr_array(sparse.csgraph.laplacian(edges + edges.T) + sparse.eye_array(n))
        yield from _cases(f"{label}{seed}", Objective(matrix), _USUAL, rng.standard_normal(n))


def callables(seed):
    rng = np.random.default_rng(seed)
    for n in 10, 1000:
        objective = Objective(_rotated(rng, n, 30), is_callable=True)
        yield from _cases(f"callable{seed}-n{n}", objective, _USUAL, 3 * rng.standard_normal(n))


SUITES = {
    "reference": references,
    "fresh": fresh,
    "sweep": sweeps,
    "dense": dense,
    "sparse": graphs,
    "callable": callables,
}
