"""A flow's guarantee, held against a training run.

f* is not known. It lies below every loss seen and, under PL, above each loss less ‖g‖²/(2μ).
A check fails only if it fails for all of that range.
"""

import math

import numpy as np

from flowsim.core.arguments import Array
from flowsim.core.bounds import Inequality
from flowsim.definitions.flows.declaration import Guarantee
from flowsim.results.training import Training
from flowsim.results.training_report import TrainingReport
from flowsim.results.verdicts import Finding, MuSource, Verdict
from flowsim.simulation.from_recipe import flow_of

_TIE = 1e-3


def _check_inequality(
    readings: Array, least: Array, most: Array, inequality: Inequality
) -> Finding:
    """``least`` and ``most`` bracket f − f* at each reading."""
    t, _, gradient, drive, descent = readings.T
    kinetic = np.maximum(drive**2 - gradient**2, 0) / 2
    generous, strict = (descent / inequality.rate(gap + kinetic) for gap in (least, most))
    if (generous < 1 - _TIE).any():
        k = np.nanargmin(generous)
        message = f"At t = {t[k]:.6g}, V falls at only {generous[k]:.6g} of the claimed rate."
        return Finding(Verdict.VIOLATED, message, float(t[k]), margin=float(generous[k]))
    if not len(t) or (strict < 1 - _TIE).any():
        return Finding(Verdict.INCONCLUSIVE, "The run ended too early to know f* well enough.")
    return Finding(Verdict.HOLDS, f"V falls at the claimed rate or faster, at all {len(t)} steps.")


def _check_time(training: Training, gaps: Array, v0: float, inequality: Inequality) -> Finding:
    with_room = training.t * (1 - _TIE) - (inequality.clock(v0) - inequality.clock(gaps))
    if (late := np.flatnonzero((with_room > 0) & (gaps > 0))).size:
        t = float(training.t[late[0]])
        return Finding(Verdict.VIOLATED, f"At t = {t:.6g} the loss is above its envelope.", t)
    if not training.is_complete or math.isnan(training.global_error):
        return Finding(Verdict.INCONCLUSIVE, training.message)
    return Finding(
        Verdict.HOLDS, f"The loss is under its envelope up to t = {training.final_time:.6g}."
    )


def _obstacle(
    training: Training, guarantee: Guarantee | None, ratio: float | None
) -> Finding | None:
    options = training.setup.options
    if options["batch_size"]:
        return Finding(Verdict.NOT_APPLICABLE, "The guarantee is about one objective, not batches.")
    if guarantee is None or not guarantee.proved or guarantee.scale:
        return Finding(
            Verdict.NOT_APPLICABLE, "Only built-in inequalities are checked on networks."
        )
    if bool(options["maximize"]) != (guarantee.needs == "convex-concave"):
        return Finding(
            Verdict.NOT_APPLICABLE, f"{guarantee.source} is about another kind of problem."
        )
    if training.mu is None:
        seen = "" if ratio is None else f" The path shows that any mu is at most {ratio:.3g}."
        return Finding(Verdict.INCONCLUSIVE, f"No mu is proved for this model and loss.{seen}")
    return None


def verify_training(training: Training, claim: Inequality | None) -> TrainingReport:
    setup, mu, readings = training.setup, training.mu, training.readings
    guarantee = flow_of(setup).guarantee if setup.flow_recipe else None
    loss, gradient = readings[:, 1], readings[:, 2]
    lowest = min(loss.min(initial=training.initial_loss), training.loss.min(initial=math.inf))
    rounding = 30 * training.epsilon * np.abs(loss)
    least = np.maximum(loss - lowest - rounding, 0)
    clear = (least > 30 * rounding) & (
        not setup.options["maximize"] and not setup.options["batch_size"]
    )
    ratio = float(np.min(gradient[clear] ** 2 / (2 * least[clear]))) if clear.any() else None
    if obstacle := _obstacle(training, guarantee, ratio):
        findings = dict.fromkeys(["assumptions", "inequality", "time"], obstacle)
        is_seen = ratio is not None and obstacle.verdict == Verdict.INCONCLUSIVE
        return TrainingReport(
            setup, findings, None, MuSource.ESTIMATED if is_seen else None, ratio, {}
        )
    assert guarantee is not None
    assert mu is not None
    inequality, reach = (
        claim or guarantee.inequality(mu, training.dimension),
        gradient**2 / (2 * mu),
    )
    assert isinstance(inequality, Inequality)
    f_low = np.max(loss - reach - rounding, initial=-math.inf)
    v0 = float(training.initial_loss - f_low)
    doubt = (3 * np.nan_to_num(training.error, nan=1.0) + setup.options["rtol"]) * np.abs(
        training.loss
    )
    with np.errstate(all="ignore"):  # V reaches zero
        findings = {
            "assumptions": Finding(
                Verdict.HOLDS, f"The objective is strongly convex with mu = {mu:.6g}."
            ),
            "inequality": _check_inequality(
                readings, least, np.minimum(loss - f_low + rounding, reach), inequality
            ),
            "time": _check_time(
                training, np.maximum(training.loss - doubt - lowest, 0), v0, inequality
            ),
        }
    return TrainingReport(setup, findings, mu, MuSource.PROVED, ratio, inequality.bounds(v0))
