"""The torch optimiser for a `Method`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from flowsim.core.arguments import InputError, missing_extra
from flowsim.definitions.flows.fixed_time import fixed_time_law
from flowsim.definitions.flows.methods import Method

with missing_extra("torch"):
    import torch
    from torch import Tensor

from flowsim.networks.solvers.fields import push
from flowsim.optim import SVRG, FxTSGF, FxTSGFM, GenFlow, GenFlowM


class _Remark4(torch.optim.Optimizer):
    """v ← β·φ(v) + (1 − β)·g and x ← x − η·(v + φ(g)), as the paper prints it.

    The update of v has no step size and the wrong sign, so this is not GenFlow(M). It is here
    only to show that.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        momentum: float = 0.9,
        p: float = 10,
        q: float = 1.98,
    ) -> None:
        super().__init__(params, {"lr": lr})
        self._momentum, self._law = momentum, fixed_time_law(p, q)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            closure()
        for group in self.param_groups:
            for x in group["params"]:
                v = self.state[x].get("v", torch.zeros_like(x))
                v = self.state[x]["v"] = torch.lerp(x.grad, push(self._law, v), self._momentum)
                x.sub_(v + push(self._law, x.grad), alpha=group["lr"])


_BY_NAME: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": torch.optim.RMSprop,
    "adagrad": torch.optim.Adagrad,
    "sgd-momentum": functools.partial(torch.optim.SGD, momentum=0.9),
    "svrg": SVRG,
    "fxts-gf-m": FxTSGFM,
    "remark-4": _Remark4,
}
_BY_FLOW: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "gradient": lambda params, lr, c: torch.optim.SGD(params, lr),
    "genflow": GenFlow,
    "genflow-m": GenFlowM,
    "fxts-gf": FxTSGF,
}


def optimiser_for(method: Method, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    flow = method.flow
    if flow is None:
        try:
            return _BY_NAME[method.name](parameters, method.step, **method.parameters)
        except (TypeError, ValueError) as error:
            raise InputError(f"method {method.name!r}: {error}") from None
    is_plain = not (method.implicit or method.noise or method.temperature)
    if flow.name not in _BY_FLOW or not is_plain or flow.parameters.get("c", 1) != 1:
        raise InputError(
            f"{method} has no optimiser for networks; of the flows, plain explicit Euler on "
            f"{', '.join(_BY_FLOW)} has"
        )
    return _BY_FLOW[flow.name](parameters, method.step, **flow.parameters)
