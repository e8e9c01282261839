"""A flow's declaration, evaluated on torch tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from flowsim.core.arguments import InputError
from flowsim.definitions.flows.declaration import Flow, State
from flowsim.definitions.flows.law import Law
from flowsim.networks.solvers.curvature import blocks


def _log(magnitude: Tensor) -> Tensor:
    """To base 2, since torch's exp2 is several times quicker than its exp."""
    return magnitude.clamp_min(torch.finfo(magnitude.dtype).tiny).log2_()


def _terms(terms: Sequence[tuple[float, float]], log: Tensor) -> list[Tensor]:
    """Each gain·|r|^exponent. One logarithm and two exponentials cost far less than two powers."""
    powers = []
    for gain, exponent in terms:
        scaled = log * exponent
        if exponent > 0.9:  # subnormal numbers are very slow
            scaled.clamp_min_(math.log2(torch.finfo(log.dtype).tiny) + 10)
        powers.append(scaled.exp2_() if gain == 1 else scaled.exp2_().mul_(gain))
    return powers


def strength(law: Law, magnitude: Tensor) -> Tensor:
    first, *rest = _terms(law.terms, _log(magnitude))
    for term in rest:
        first.add_(term)
    return first


def secant(law: Law, norm: Tensor) -> Tensor:
    """|u|/|r|, which is finite at r = 0."""
    norm = norm.clamp_min(torch.finfo(norm.dtype).tiny ** 0.5)
    return strength(law, norm) / norm


def push(law: Law, r: Tensor) -> Tensor:
    """u = law(r). It is NaN where r is."""
    if law.by_norm:
        return r * secant(law, vector_norm(r))
    return strength(law, r.abs()).mul_(r.sign())


def coupled_velocity(law: Law, coupling: float, g: Tensor, v: Tensor) -> Tensor:
    """ż for the forms of `momentum_coupling`. Without momentum, v is empty."""
    descent = push(law, g).neg_()
    if not len(v):
        return descent
    return torch.cat([descent.sub_(v, alpha=coupling), push(law, v).neg_().add_(g, alpha=coupling)])


def measured(law: Law, loss: Tensor, g: Tensor, v: Tensor) -> Tensor:
    """The numbers of a `Reading` for those forms, still on the device."""
    sizes = torch.stack([vector_norm(g), vector_norm(v)])
    if law.by_norm:
        dissipation = sizes[0] ** 2 * secant(law, sizes[0])
    else:
        parts = (r[block] for r in (g, v) for block in blocks(len(r)))
        dissipation = torch.stack([part @ push(law, part) for part in parts]).sum()
    return torch.stack([loss, sizes[0], vector_norm(sizes), dissipation])


def on_graph(law: Law, w: Tensor, c: float, iterations: int) -> tuple[Tensor, Tensor, Tensor]:
    """Where r + c·u = w on the graph of an element-wise law: u, dr/dw and du/dw.

    This is Newton's iteration on log|w| against log|r|, which is convex, from an upper bound.
    """
    terms = [(c * gain, exponent) for gain, exponent in law.terms if exponent > 0]
    size = w.abs()
    target = (size - c * law.jump if law.jump else size).clamp_min(1e-30)
    goal = log = target.log2()
    for gain, exponent in terms:
        log = torch.minimum(log, (goal - math.log2(gain)) / exponent)
    for left in range(iterations, -1, -1):
        r, powers = log.exp2(), _terms(terms, log)
        pushed = steepness = torch.zeros_like(w[:1])
        for (_, exponent), power in zip(terms, powers, strict=True):
            pushed, steepness = pushed + power, steepness.add(power, alpha=exponent)
        total, rate = r + pushed, r + steepness
        if left:
            log = log.addcmul(goal - total.log2(), total / rate)
    # The terms' own share, rather than |w| − |r|, which would cancel on a short step.
    u, along_r, along_u = pushed / total * target, r / rate, steepness / rate
    if law.jump:
        slides = size <= c * law.jump
        u += size.clamp_max(c * law.jump)
        along_r, along_u = along_r.masked_fill(slides, 0), along_u.masked_fill(slides, 1)
    return u.mul_(w.sign()).div_(c), along_r, along_u.div_(c)


def _parts(value: Any) -> list[Tensor]:
    return list(value) if isinstance(value, tuple) else [value]


def drive(flow: Flow, state: State) -> Tensor:
    parts = _parts(flow.drive(state))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def block_rates(flow: Flow, state: State) -> list[Tensor]:
    """The rate of x and of each further block; of any shape, under an element-wise law."""
    r = flow.drive(state)
    if not isinstance(r, tuple):
        return _parts(flow.field(state, push(flow.law, r)))
    if flow.law.by_norm:
        u = push(flow.law, torch.cat(r)).split([len(part) for part in r])
    else:
        u = tuple(push(flow.law, part) for part in r)
    return _parts(flow.field(state, u))


def check_runs_on_tensors(flow: Flow, z: Tensor, n: int) -> None:
    if flow.reads_hessian or flow.problem:
        raise InputError(
            f"a network can follow only a flow of its gradient, which {flow.name} is not"
        )
    try:
        rates = torch.cat(block_rates(flow, flow.form.state(0.0, z, z[:n])))
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"the flow's drive and field must work on torch tensors ({error})"
        ) from None
    if rates.shape != z.shape:
        raise InputError(f"the flow's field must give {len(z)} values, not {rates.numel()}")


def momentum_coupling(flow: Flow) -> float | None:
    """j, if the flow is ẋ = −j·v − law(g), v̇ = j·g − law(v); 0 if it is ẋ = −law(g); else None.

    These are the forms that our own solvers know. They are recognised by what they do.
    """
    if len(flow.blocks) > (0 if flow.law.by_norm else 1):
        return None
    rng, couplings = np.random.default_rng(0), []
    for scale in (1e-3, 1.0, 1e3):
        x, v, g, *pushes = torch.tensor(scale * rng.standard_normal((5, 3)))
        state = flow.form.state(scale, torch.cat([x, v]), g)
        r = torch.cat([g, v]) if flow.blocks else g
        try:
            is_split = isinstance(flow.drive(state), tuple)
            u = tuple(pushes[: 1 + len(flow.blocks)]) if is_split else pushes[0]
            rest = torch.cat(_parts(flow.field(state, u))) + torch.cat(_parts(u))
            j = float(rest[3] / g[0]) if flow.blocks else 0.0
            expected = j * torch.cat([-v, g]) if flow.blocks else 0 * g
            if not (torch.equal(drive(flow, state), r) and torch.allclose(rest, expected, 1e-9, 0)):
                return None
        except (TypeError, RuntimeError, ValueError, IndexError):  # it needs the model's own size
            return None
        couplings.append(j)
    return round(couplings[0], 12) if np.ptp(couplings) < 1e-9 else None
