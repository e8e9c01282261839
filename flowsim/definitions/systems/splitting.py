"""ẋ = f(t, x) as ẋ = F(t, x, u), with u = law(r(t, x)).

Each power of |r| below 1, a sign included, becomes a component of the drive with that exponent.
The integrator then follows it on its graph, where it can arrive and slide without chatter.
"""

from typing import NamedTuple

import numpy as np
import sympy
from sympy.core.parameters import distribute

from flowsim.compiled import tape as tapes
from flowsim.compiled.symbolic import AbsPower, Expr, SignedPower
from flowsim.core.arguments import Array
from flowsim.definitions.systems.maps import TIME, Formulas
from flowsim.formulas.kinks import KINKS


class Split(NamedTuple):
    drive: Formulas  # of (x, t)
    exponents: list[float]
    field: Formulas  # of (x, t, u)


def offsets(symbols: list[Expr], equilibrium: Array) -> list[Expr]:
    return [x - sympy.Rational(rest) for x, rest in zip(symbols, equilibrium, strict=False)]


def _is_steep(part: Expr) -> bool:
    depends_on_state = bool(part.free_symbols - {TIME})
    return isinstance(part, KINKS) and 0 <= part.args[1] < 1 and depends_on_state


def _marks_rest(drive: Formulas, field: Formulas, equilibrium: Array) -> bool:
    """Whether r = 0 is enough: it pins the state down, or nothing else moves it (consensus)."""
    n = len(equilibrium)
    point = np.append(equilibrium + np.random.default_rng(0).uniform(0.5, 1.5, n), 0.7)
    speed = np.abs(field(point, drive(point))).max()
    for _ in range(20):  # Gauss-Newton, onto r = 0
        slopes = tapes.jacobians(drive.tape, point)[:, :n]
        if not np.isfinite(slopes.sum() + drive(point).sum()):
            return False
        step, _, rank, _ = np.linalg.lstsq(slopes, drive(point))
        point[:n] -= step
    return rank == n or np.abs(field(point, np.zeros(len(slopes)))).max() <= 1e-9 * speed


def _is_regular(rates: Formulas, equilibrium: Array) -> bool:
    slopes = tapes.jacobians(rates.tape, np.append(equilibrium, 0.0))
    return bool(np.isfinite(slopes).all()) and not any(rate.has(TIME) for rate in rates.expressions)


def split(rates: Formulas, equilibrium: Array) -> Split:
    """A run has settled when the drive vanishes, so x − equilibrium joins it if need be."""
    inputs = rates.symbols
    pushes: dict[tuple[Expr, Expr], Expr] = {}  # by argument and exponent

    def through_law(part: Expr) -> Expr:
        if _is_steep(part):
            u = pushes.setdefault(part.args, sympy.Dummy("u", real=True))
            return u if part.func is SignedPower else AbsPower(u, 1)
        return part.func(*map(through_law, part.args)) if part.args else part

    with distribute(False):
        velocity = [through_law(rate) for rate in rates.expressions]
    drive, exponents = [key[0] for key in pushes], [float(key[1]) for key in pushes]
    slots = list(pushes.values())
    with np.errstate(all="ignore"):
        if not drive and _is_regular(rates, equilibrium):  # like gradient flow: r = −ẋ
            drive = [-rate for rate in rates.expressions]
            slots = [sympy.Dummy("u", real=True) for _ in drive]
            velocity = [-u for u in slots]
        elif not drive or not _marks_rest(
            Formulas(drive, inputs), Formulas(velocity, inputs + slots), equilibrium
        ):
            drive += [part for part in offsets(inputs, equilibrium) if part not in drive]
    slots += [sympy.Dummy("u") for _ in drive[len(slots) :]]
    exponents += [1.0] * (len(drive) - len(exponents))
    return Split(Formulas(drive, inputs), exponents, Formulas(velocity, inputs + slots))
