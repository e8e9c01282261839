"""Ordinary inputs, each as a call that gives a proved μ or None."""

import numpy as np
from scipy import sparse

import flowsim as fs

GENFLOW = fs.flow("genflow", p=3, q=1.5)


def laplacian(n, edges):
    incidence = np.zeros((len(edges), n))
    for row, (i, j) in zip(incidence, edges, strict=True):
        row[[i, j]] = 1, -1
    return incidence.T @ incidence


def ring(n):
    return laplacian(n, [(i, (i + 1) % n) for i in range(n)])


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def low_rank(m, rank, n):
    rng = np.random.default_rng(2)
    return rng.integers(-9, 10, (m, rank)) @ rng.integers(-9, 10, (rank, n))


def one_hot(m, groups):
    return np.column_stack([np.ones(m), np.eye(groups)[np.arange(m) % groups], normal(m)])


def known(problem):
    return None if problem.facts.doubt else problem.facts.mu


def fitted(a):
    return known(fs.problem("least-squares", A=a, b=np.cos(np.arange(a.shape[0]))))


def certified(formula, box=None, name="mu", maximize=None, **options):
    problem = fs.expression(formula, maximize=maximize)
    return fs.certify(problem, box, max_boxes=600, **options).constants[name].proved


def verified(problem, x0, scope, flow=GENFLOW, **options):
    problem = fs.expression(problem) if isinstance(problem, str) else problem
    report = fs.verify(flow, problem, x0, **options)
    is_proved = (report.verdict, report.mu_source, report.scope) == ("holds", "proved", scope)
    return report.mu if is_proved else None


def convex(problem, x0):
    return verified(problem, x0, "all starts", fs.flow("nesterov"), t_end=3)


def _by_name():
    names = ["quadratic", "least-squares", "line-fit", "logistic", "log-sum-exp", "pl-sine"]
    names += ["quadratic-game", "quartic-game"]
    return {name: lambda name=name: known(fs.problem(name)) for name in names}


def _quadratic_formulas():
    formulas = ["x^2/2", "x^2 + x*y + y^2", "(x - y)^2", "(0.1*x + 0.3*y - 1)^2", "(x + y - pi)^2"]
    formulas += ["1e-8*x^2 + 1e8*y^2", "1e8*(x - y)^2 + 1e-8*z^2", "1e-8*(x - y)^2 + 1e8*z^2"]
    formulas += ["(x + 1e-8*y)^2", "(x - 1e9)^2 + 1e15", "(x/3 - y/7 + 0.1)^2 + (y - z)^2"]
    formulas += ["(sqrt(2)*x + y - 1)^2", "x^2 + 0*y", "(x-y)^2 + (y-z)^2 + (z-x)^2 + x - y"]
    return {formula: lambda formula=formula: known(fs.expression(formula)) for formula in formulas}


MATRICES = {
    **_by_name(),
    **_quadratic_formulas(),
    "rotated, n=200": lambda: known(fs.problem("quadratic", n=200, condition=1e4)),
    "rotated, condition 1e8": lambda: known(fs.problem("quadratic", n=5, condition=1e8)),
    "graded": lambda: known(
        fs.quadratic((ring(4) + np.eye(4)) * np.outer(*2 * [1e5 ** np.r_[:4]]))
    ),
    "zero row": lambda: known(fs.quadratic([[1, 0], [0, 0]], b=[1e12, 0])),
    "ring": lambda: known(fs.quadratic(ring(7), b=[3, -1, 0, 0, -2, 0.5, -0.5])),
    "sparse ring": lambda: known(fs.quadratic(sparse.csr_array(ring(60)))),
    "ring in tenths": lambda: known(fs.quadratic(0.1 * ring(12))),
    "two paths": lambda: known(fs.quadratic(laplacian(5, [(0, 1), (1, 2), (3, 4)]))),
    "gram": lambda: known(fs.quadratic(low_rank(30, 20, 40).T @ low_rank(30, 20, 40))),
    "game": lambda: known(fs.quadratic([[1e-6, 5], [5, -1e6]], [1, 2], maximize=[1])),
    "tall": lambda: fitted(normal(500, 30)),
    "wide": lambda: fitted(normal(70, 200)),
    "wide, in mixed units": lambda: fitted(normal(3, 6) * 100.0 ** np.arange(6)),
    "tall, in mixed units": lambda: fitted(normal(40, 4) * [1e-9, 1, 1e4, 1e12]),
    "years": lambda: fitted(np.vander(np.arange(1990.0, 2020), 3)),
    "repeated column": lambda: fitted(normal(300, 90)[:, [*range(90), 3]]),
    "repeated row": lambda: fitted(normal(80, 120)[[*range(80), 3]]),
    "zero column": lambda: fitted(normal(9, 3) * [1, 0, 1]),
    "one-hot": lambda: fitted(one_hot(2000, 70)),
    "one-hot, in mixed units": lambda: fitted(one_hot(50, 3) * [1, 1, 1, 1, 1e14]),
    "low rank": lambda: fitted(low_rank(40, 12, 25)),
    "low rank, larger": lambda: fitted(low_rank(100, 65, 70)),
    "incidence": lambda: fitted(sparse.csr_array(np.eye(100) - np.roll(np.eye(100), 1, axis=1))),
}

_EVERYWHERE = [
    "cosh(x)",
    "x^2 + exp(x)",
    "x^2 + 1/exp(x)",
    "x^2 + x^4",
    "x^2 + cos(x)",
    "x^2 + 2^x",
]
_EVERYWHERE += ["x^2 + abs(x - 1)^3", "x^2 + max(1 - x, 0)^2"]
_EVERYWHERE += ["x^2 + (x^2)^1.5", "x^2 + y^2 + sin(x + y)^2/4", "x^2 + (1 + x^2)^1.5"]
_EVERYWHERE += ["x^2 + y^2 + exp(x) + y^4", "x^2 + 1/2^x", "x^2 + exp(x)^1.5"]
_ON_A_BOX = [
    ("x^2 + 3*sin(x)^2", (-100, 100)),
    ("x - log(x)", (0.1, 5)),
    ("x - log(x)", (0, 5)),
    ("x*log(x)", (0.01, 3)),
    ("x + 1/x", (0.2, 5)),
    ("x^2 + 1/x^2", (0, 5)),
    ("x^2 + 1/(x - 50)^2", (-10, 10)),
    ("x^2 + tan(x)^2", (-1.5, 1.5)),
    ("x^1.5 - x", (0, 4)),
    ("x - 2*sqrt(x)", (0.01, 9)),
    ("x^2 - log(1 - x^2)", (-0.99, 0.99)),
    ("x^2 + asin(x)^2", (-0.7, 0.9)),
    ("x^x", (0.1, 2)),
    ("sqrt(1 + x^2)", (-5, 5)),
    ("x^2 + log(1 + exp(x))", (-30, 30)),
    ("x^2 + 1/(x^2 - x + 1)", (-3, 3)),
    ("x^2 + y^2 + log(exp(x) + exp(y))", (-2, 2)),
]
_FROM_A_START = [
    ("x^2 + 3*sin(x)^2", [5]),
    ("x - log(x)", [5]),
    ("x + 1/x", [3]),
    ("x^2 + 1/x", [2]),
    ("1/x^12 - 2/x^6", [1.3]),
    ("(x^2 - 1)^2 + x/4", [1.1]),
    ("x^2/2 + y^4/4 - y^2/2", [0.1, 1.1]),
    ("x - log(x) + y + 1/y", [1.5, 1.2]),
]

FORMULAS = {
    **{formula: lambda formula=formula: certified(formula) for formula in _EVERYWHERE},
    **{"{} on {}".format(*c): lambda c=c: certified(*c) for c in _ON_A_BOX},
    **{"{} from {}".format(*c): lambda c=c: verified(*c, "a region") for c in _FROM_A_START},
    "against a barrier": lambda: verified("x - log(x)", [100], "these starts"),
    "against another": lambda: verified("x^2 - log(1 - x)", [-20], "these starts"),
    "L of a sine": lambda: certified("x^2 + 3*sin(x)^2", name="L"),
    "L of a hinge": lambda: certified("x^2 + max(x, 0)^2", name="L"),
    "L by a pole": lambda: certified("x + 1/x", (0.5, 3), "L"),
    "a well": lambda: certified("x^2/2 + y^4/4 - y^2/2", level=-0.2),
    "a game": lambda: certified("x^2 + cos(x) + x*y - y^2", maximize=["y"]),
    "stated": lambda: verified(fs.problem("quadratic", n=3, mu=1), [1, 2, 3], "all starts"),
    "convex x^4": lambda: convex("x^4", [1]),
    "convex x^2 + y^4": lambda: convex("x^2 + y^4", [1, 1]),
    "convex, with a singular Hessian": lambda: convex("(x + 2*y)^2 + x^4", [1, 1]),
    "convex in tenths": lambda: convex("(0.1*x + 0.3*y)^2", [1, 1]),
    "convex ring": lambda: convex(fs.quadratic(ring(80)), np.arange(80)),
    "convex and wide": lambda: convex(
        fs.problem("least-squares", A=normal(2, 4), b=[1, 2]), [1] * 4
    ),
}
