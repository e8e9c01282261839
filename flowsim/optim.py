"""Flows as `torch.optim.Optimizer`s. The learning rate is the step of Euler's method.

Such steps do not settle in a fixed time: at curvature λ they chatter at
|g| ≈ (lr·λ·c1/2)^((p−1)/(p−2)). Use `flowsim.train` for the flow itself.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flowsim.core.arguments import InputError, missing_extra, number
from flowsim.definitions.flows.declaration import Flow, State
from flowsim.definitions.flows.registry import flow

with missing_extra("torch"):
    import torch
    from torch import Tensor

from flowsim.networks.solvers.fields import block_rates, push, secant

Group = dict[str, Any]

_CPU_BLOCK = 2**17  # values, so that a block's temporaries stay in the cache
_flow = functools.lru_cache(64)(flow)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _gradient(group: Group, x: Tensor, grad: Tensor) -> Tensor:
    g = -_widened(grad) if group["maximize"] else _widened(grad)
    return g.add(x, alpha=group["weight_decay"]) if group["weight_decay"] else g


class _FlowOptimizer(torch.optim.Optimizer):
    _flow_name: str

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        p: float = 10,
        q: float = 1.98,
        c1: float = 1,
        c2: float = 1,
        *,
        weight_decay: float = 0,
        maximize: bool = False,
        **more: Any,
    ) -> None:
        options = {"weight_decay": weight_decay, "maximize": maximize, **self._own_options(**more)}
        super().__init__(params, {"lr": lr, "p": p, "q": q, "c1": c1, "c2": c2, **options})

    def _own_options(self) -> Group:
        return {}

    def _flow_of(self, group: Group) -> Flow:
        return _flow(self._flow_name, **{name: group[name] for name in ("p", "q", "c1", "c2")})

    def add_param_group(self, param_group: Group) -> None:
        group = self.defaults | param_group
        self._flow_of(group)
        for name in ("lr", "weight_decay"):
            if number(name, group[name]) < 0:
                raise InputError(f"{name} must not be negative, as {group[name]} is")
        super().add_param_group(param_group)

    def _moving(self) -> Iterator[tuple[Group, Tensor, Tensor]]:
        for group in self.param_groups:
            for x in group["params"]:
                if x.grad is not None and x.numel():
                    if x.is_complex():
                        raise InputError("these optimisers need real parameters, not complex ones")
                    yield group, x, x.grad.to_dense() if x.grad.is_sparse else x.grad

    def _buffer(self, x: Tensor, name: str) -> Tensor:
        if name not in self.state[x]:
            self.state[x][name] = torch.zeros_like(x)
        return self.state[x][name]

    def _update(self) -> None:
        raise NotImplementedError

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._update()
        return loss


def _euler_step(chosen: Flow, group: Group, lr: Tensor, grad: Tensor, *blocks: Tensor) -> None:
    named = dict(zip(("x", *chosen.blocks), map(_widened, blocks), strict=True))
    rates = block_rates(chosen, State(t=0.0, g=_gradient(group, blocks[0], grad), **named))
    for block, rate in zip(blocks, rates, strict=True):
        block.addcmul_(rate, lr)


_compiled_step = functools.cache(lambda: torch.compile(_euler_step, dynamic=True))


class _ElementWise(_FlowOptimizer):
    def _own_options(self, compiled: bool = False) -> Group:
        """``compiled`` fuses the step with `torch.compile`, which needs a compiler."""
        return {"compiled": compiled}

    def _update(self) -> None:
        for group, x, grad in self._moving():
            chosen = self._flow_of(group)
            # As a tensor, a changing rate causes no recompilation.
            lr = torch.full(
                (), float(group["lr"]), dtype=_widened(x.new_empty(0)).dtype, device=x.device
            )
            tensors = [grad, x.detach(), *(self._buffer(x, name) for name in chosen.blocks)]
            if group["compiled"] and x.numel() > _CPU_BLOCK:
                _compiled_step()(chosen, group, lr, *tensors)
            elif x.is_cpu and x.numel() > _CPU_BLOCK:
                pieces = min(len(x), 1 + x.numel() // _CPU_BLOCK)
                for part in zip(*(tensor.tensor_split(pieces) for tensor in tensors), strict=True):
                    _euler_step(chosen, group, lr, *part)
            else:
                _euler_step(chosen, group, lr, *tensors)


class GenFlow(_ElementWise):
    """x ← x − lr·φ(g), element by element."""

    _flow_name = "genflow"


class GenFlowM(_ElementWise):
    """x ← x − lr·(v + φ(g)) and v ← v + lr·(g − φ(v)): Euler's method on GenFlow(M)."""

    _flow_name = "genflow-m"


class FxTSGF(_FlowOptimizer):
    """x ← x − lr·φ(‖g‖)·g/‖g‖, with one norm over all the parameter groups."""

    _flow_name = "fxts-gf"

    def _update(self) -> None:
        moving = [(group, x, _gradient(group, x, grad)) for group, x, grad in self._moving()]
        norm = torch.nn.utils.get_total_norm([g for _, _, g in moving])
        for group, x, g in moving:
            gain = secant(self._flow_of(group).law, norm).to(g.device)
            x.addcmul_(g, gain, value=-float(group["lr"]))


class FxTSGFM(_FlowOptimizer):
    """The FxTS-GF(M) baseline, with its authors' defaults. It has no continuous form here.

    For each tensor, u ← Φ(momentum·u + (1 − momentum)·g) and x ← x − lr·u.
    """

    _flow_name = "fxts-gf"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        p: float = 20,
        q: float = 1.98,
        c1: float = 0.9,
        c2: float = 0.9,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, p, q, c1, c2, **options)

    def _own_options(self, momentum: float = 0.3) -> Group:
        if not 0 <= number("momentum", momentum) < 1:
            raise InputError(f"momentum must be a number with 0 <= momentum < 1, not {momentum}")
        return {"momentum": momentum}

    def _update(self) -> None:
        for group, x, grad in self._moving():
            u = self._buffer(x, "u")
            mixed = torch.lerp(_gradient(group, x, grad), _widened(u), group["momentum"])
            x.sub_(u.copy_(push(self._flow_of(group).law, mixed)), alpha=float(group["lr"]))


class SVRG(torch.optim.Optimizer):
    """Johnson and Zhang's stochastic variance-reduced gradient, as a baseline.

    Call `snapshot` once an epoch, and then `step` for each batch. Each takes a closure that
    clears the gradients and computes them again: on all the data, or on that batch.
    """

    def __init__(self, params: Iterable[Any], lr: float = 1e-2) -> None:
        super().__init__(params, {"lr": number("lr", lr, 0)})

    def _gradients(self, closure: Callable[[], Any]) -> tuple[Any, dict[Tensor, Tensor]]:
        with torch.enable_grad():
            loss = closure()
        parameters = (x for group in self.param_groups for x in group["params"])
        return loss, {
            x: torch.zeros_like(x) if x.grad is None else x.grad.clone() for x in parameters
        }

    @torch.no_grad()
    def snapshot(self, closure: Callable[[], Any]) -> Any:
        loss, gradients = self._gradients(closure)
        for x, g in gradients.items():
            self.state[x].update(anchor=x.detach().clone(), mean=g)
        return loss

    def _swap(self) -> None:
        for x, state in self.state.items():
            anchor, state["anchor"] = state["anchor"], x.detach().clone()
            x.copy_(anchor)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if closure is None or not self.state:
            raise InputError("SVRG needs a snapshot first, and a closure for each step")
        self._swap()
        try:
            anchored = self._gradients(closure)[1]
        finally:
            self._swap()
        loss, gradients = self._gradients(closure)
        for group in self.param_groups:
            for x in group["params"]:
                direction = gradients[x].sub_(anchored[x]).add_(self.state[x]["mean"])
                x.sub_(direction, alpha=float(group["lr"]))
        return loss
