"""`certify`: an objective's constants, without the user's help."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, array, count, number
from flowsim.definitions.problems.base import Problem, checked_problem
from flowsim.results.certificate import Certificate, Constant, bound_text
from flowsim.results.region import Region
from flowsim.results.summary import exact_text
from flowsim.results.verdicts import Finding, Verdict
from flowsim.simulation.calls import recorded
from flowsim.simulation.settings import problem_setup
from flowsim.verification.constants import proofs as constants
from flowsim.verification.constants.domain import beside_gaps, may_have_gap, off_the_poles
from flowsim.verification.constants.estimates import PlSearch, curvature_at, players, scatter
from flowsim.verification.constants.proofs import Effort
from flowsim.verification.constants.sublevels import enclosing

_WIDEST = 1e307  # a side's length must not overflow
_GAP = " The formula may have a pole or a gap in its domain here; give a box that leaves it out."


def checked_box(problem: Problem, box: ArrayLike | None, centre: ArrayLike | None) -> Region:
    sides = None if box is None else array("box", box, 1, 2)
    n = problem.dimension or (None if centre is None else len(array("centre", centre, 1)))
    n = n or (len(sides) if sides is not None and sides.ndim == 2 else None)
    if n is None:
        raise InputError("give a centre, or a box with a pair for each variable, to say how many")
    if sides is None:
        return Region.everywhere(n)
    if sides.shape not in ((2,), (n, 2)) or (np.diff(sides) <= 0).any():
        raise InputError(
            f"box must be (low, high) with low < high, or such a pair for each of {n} variables"
        )
    if np.abs(sides).max() > _WIDEST:
        raise InputError(f"box must lie within ±{_WIDEST:g}")
    return Region(*np.broadcast_to(sides, (n, 2)).T.copy())


def _finding(name: str, constant: Constant, stated: float | None, slack: float = 0.0) -> Finding:
    """L is an upper bound, and the others are lower ones. ``slack`` is as in `Facts`."""
    (proved, seen, point), sign = constant, -1 if name == "L" else 1
    safe, unsafe = (">=", "<=")[::sign]
    needs = f"at x = {exact_text(point)} it needs {name} {unsafe} {seen:.6g}"
    if stated is not None and sign * (stated - seen) > 1e-9 * stated:
        message = f"{name} = {stated:.6g} is refuted: {needs}."
        return Finding(Verdict.VIOLATED, message, point=point, margin=(seen / stated) ** sign)
    if seen <= 0 < sign:
        return Finding(Verdict.NOT_APPLICABLE, f"No {name} exists: {needs}.", point=point)
    if proved is not None and (
        stated is None or sign * (stated - proved) <= (1e-12 + slack) * stated
    ):
        return Finding(
            Verdict.HOLDS, f"{name} {safe} {bound_text(stated or proved, sign)} is proved."
        )
    message = f"{name} = {stated or seen:.6g} is not proved, but a search found nothing against it."
    return Finding(Verdict.INCONCLUSIVE, message, point=point)


def _mu_finding(problem: Problem, region: Region, mu: Constant, near: Array) -> Finding:
    facts = problem.facts
    found = _finding("mu", mu, problem.stated_mu, facts.mu_slack)
    is_refuted = found.verdict == Verdict.VIOLATED
    if facts.no_mu and not region.is_bounded and not is_refuted:
        return Finding(Verdict.NOT_APPLICABLE, f"No mu exists: {facts.no_mu}.")
    if found.verdict != Verdict.INCONCLUSIVE:
        return found
    if facts.doubt:
        return found._replace(message=f"{found.message} It is in doubt, as {facts.doubt}.")
    has_gap = may_have_gap(problem, region.low, region.high, near)
    return found._replace(message=found.message + _GAP) if has_gap else found


def _profile(function: Callable[[Array], float], centre: Array, tightest: Array) -> Array:
    distance = math.dist(centre, tightest)
    direction = (tightest - centre) / distance if distance else np.eye(len(centre))[0]
    reach = max(4 * distance, 2.0)
    steps = np.sort(
        np.append(np.linspace(-reach, reach, 300 if len(centre) < 20 else 20), distance)
    )
    return np.array([(step, function(centre + step * direction)) for step in steps])


@recorded()
def certify(
    problem: Problem,
    box: ArrayLike | None = None,
    *,
    level: float | None = None,
    centre: ArrayLike | None = None,
    smoothness: float | None = None,
    tolerance: float = 1e-3,
    max_boxes: int = 10_000,
) -> Certificate:
    """The PL constant μ, or a game's moduli, and the smoothness constant L.

    For a formula of a few variables they are proved by interval branch and bound. Otherwise they
    are estimated. A μ that the problem states is proved, or refuted with a point.

    Args:
        box: (low, high), or such a pair for each variable. By default, all space.
        level: Keep to f ≤ level; without a box, to the part of that set around the minimiser.
        centre: Where to start looking; by default the known solution, or the box's middle.
        smoothness: An L that you state.
        tolerance: A proof stops within this share of the tightest value seen.
        max_boxes: The budget of each proof. A box takes about a millisecond.
    """
    region = checked_box(checked_problem(problem), box, centre)
    n, stated = len(region.low), problem.stated_mu
    effort = Effort(number("tolerance", tolerance, 0, 1), count("max_boxes", max_boxes, 1, 10**8))
    claimed = None if smoothness is None else number("smoothness", smoothness, 0)
    middle = (region.low + region.high) / 2 if region.is_bounded else np.zeros(n)
    near = problem.guess(centre, middle)
    with np.errstate(all="ignore"):  # searches stray outside the domain
        region = off_the_poles(problem, region)
        if level is not None:
            if problem.maximize:
                raise InputError("a game has no sublevel sets; give a box")
            seeds = scatter(problem, region, [near]) if centre is None else near[None]
            near = PlSearch(problem, region, seeds).solution
            if not problem.value(near) < (level := number("level", level)):
                raise InputError(f"level must exceed the least value, {problem.value(near):.6g}")
            around = region if region.is_bounded else enclosing(problem, level, near, near[None])
            region = around._replace(level=level)
        points = np.vstack([scatter(problem, region, [near]), beside_gaps(problem, region, near)])
        for_mu = effort._replace(stated=stated or -math.inf)
        if problem.maximize:
            sides = players(problem, n)
            found = {
                name: constants.positive(constants.curvature(problem, region, side, points, for_mu))
                for name, side in sides.items()
            }
            weakest = min(found, key=lambda name: found[name].seen)
            least = min(constant.proved or 0 for constant in found.values())
            least = max(least, problem.facts.proved_mu or 0)
            found = {"mu": found[weakest]._replace(proved=least or None)} | found
            function = curvature_at(problem, region, sides[weakest])
        else:
            search = PlSearch(problem, region, points)
            found = {"mu": constants.pl_constant(problem, region, search, for_mu)}
            function, near = search.ratio, search.solution
        for_l = effort._replace(stated=claimed or math.inf)
        found["L"] = constants.smoothness(problem, region, points, for_l)
        profile = _profile(function, near, found["mu"].point)
        findings = {"mu": _mu_finding(problem, region, found["mu"], near)}
    findings |= {"L": _finding("L", found["L"], claimed)} if claimed else {}
    return Certificate(
        setup=problem_setup(problem, n),
        region=region,
        constants=found,
        solution=near,
        profile=profile,
        found=findings,
    )
