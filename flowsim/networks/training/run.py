"""`train`: a torch model's weights, following a flow."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike
from torch import Tensor, nn

from flowsim.core.arguments import InputError, checks_keywords, count
from flowsim.definitions.flows.declaration import Flow
from flowsim.networks.objective import processes
from flowsim.networks.objective.convexity import known_mu
from flowsim.networks.objective.loss import Loss, Objective, modules_of
from flowsim.networks.objective.modes import Modes
from flowsim.networks.objective.purity import Purity
from flowsim.networks.objective.samples import as_samples
from flowsim.networks.objective.weights import Weights
from flowsim.networks.solvers.fields import check_runs_on_tensors
from flowsim.networks.training.checkpoint import TrainingCheckpoint
from flowsim.networks.training.plan import Options, check_tolerance
from flowsim.networks.training.refinement import Observers, Refinement
from flowsim.results.container import Tree
from flowsim.results.files import FileName
from flowsim.results.run import Status
from flowsim.results.setup import Setup
from flowsim.results.training import Training
from flowsim.simulation.marks import marks_of
from flowsim.sweeps.progress import ProgressBar


def _result(refinement: Refinement, objective: Objective, setup: Setup, facts: Tree) -> Training:
    best, records = refinement.best, refinement.records
    objective.install(refinement.x)
    # The cost of an entry is that of every solve up to its time.
    costs = [
        refinement.abandoned + sum(r.evaluations[k] if k < len(r.t) else r.spent for r in records)
        for k in range(len(best.t))
    ]
    tensors = objective.model.state_dict().items()
    return Training(
        setup=setup,
        status=refinement.status,
        t=np.array(best.t),
        loss=np.array(best.loss),
        error=np.array(best.error),
        evaluations=np.array(costs, dtype=np.int64),
        metrics={name: np.array(values) for name, values in best.metrics.items()},
        final_time=best.final_time,
        total_evaluations=objective.evaluations,
        initial_loss=refinement.initial_loss,
        readings=np.array(best.readings).reshape(-1, 5),
        weights={
            name: t.numpy(force=True).copy()
            for name, t in tensors
            if isinstance(t, Tensor) and t.dtype != torch.bfloat16
        },
        method=refinement.method.name,
        resumption=None,
        **facts,
    )


@checks_keywords()
def train(
    flow: Flow,
    model: nn.Module,
    loss_fn: Loss,
    data: Any,
    *,
    times: ArrayLike,
    weight_decay: float = 0.0,
    maximize: nn.Module | Iterable[Tensor] | None = None,
    rtol: float = 1e-3,
    solver: str = "auto",
    step_size: float | None = None,
    confirm: bool = True,
    target_loss: float | None = None,
    gtol: float | None = None,
    max_evaluations: int = 100_000,
    batch_size: int | None = None,
    batch_time: float | None = None,
    seed: int = 0,
    chunk_size: int | None = None,
    metrics: Mapping[str, Callable[[nn.Module], Any]] | None = None,
    callback: Callable[[float, nn.Module], Any] | None = None,
    checkpoint: FileName | None = None,
    overwrite: bool = False,
    progress: bool = False,
    distributed: bool = False,
    tf32: bool = False,
    origin: tuple[str, Tree] | None = None,
) -> Training:
    """Follow ``flow`` on ``loss_fn(model(inputs), targets) + weight_decay·‖w‖²/2``.

    The model is left at the final weights, or at the last good ones if the run fails.

    Args:
        data: ``(inputs, targets)``, or a Dataset or DataLoader, which is read once. A tuple of
            inputs becomes several arguments of the model.
        times: When to report the loss. The run ends at the last.
        maximize: The part of the model that ascends, which makes this a game.
        rtol: The relative accuracy of the loss at each of those times.
        solver: "auto", "bdf", "inertial", or a method of torchdiffeq.
        step_size: For a fixed-step method. By default it is halved until the loss is accurate.
        confirm: Whether to solve again, to estimate the error and meet ``rtol``.
        target_loss: Stop when the loss falls to this.
        gtol: Stop when the norm of the drive r falls to this.
        max_evaluations: The budget in gradients, over all solves.
        batch_size: Follow the flow of one mini-batch at a time, for ``batch_time`` each.
        seed: For the order of those batches.
        chunk_size: The most samples that the model sees at once. It changes only the memory.
        metrics: Functions of the model, recorded by name at each time.
        callback: Called with the time and the model, once for each time. True stops the run.
        checkpoint: A result file to keep up to date. If it exists, the run resumes from it.
        overwrite: Start afresh, and replace that file.
        distributed: Share the data among the processes of ``torch.distributed``.
        tf32: Allow TensorFloat-32 on a GPU, whose rounding is about 1e-3.
        origin: A label, and the tables that built the model and data. Scenarios set it.
    """
    if not isinstance(flow, Flow):
        raise InputError(f"flow must be a Flow, such as flowsim.flow('genflow'), not {flow!r}")
    if not callable(loss_fn):
        raise InputError(f"loss_fn must be a function of the outputs and targets, not {loss_fn!r}")
    options = Options(
        times,
        weight_decay,
        rtol,
        solver,
        step_size,
        bool(confirm),
        target_loss,
        gtol,
        max_evaluations,
        batch_size,
        batch_time,
        seed,
    )
    weights, observers = Weights(model, maximize), Observers(dict(metrics or {}), callback)
    like = weights.parameters[0]
    check_tolerance(options.rtol, like.dtype)
    chunk_size = None if chunk_size is None else count("chunk_size", chunk_size)
    modules = modules_of(model, loss_fn)
    with Modes(modules, like.device, tf32) as modes:
        samples = as_samples(data, like)
        if distributed:
            processes.join(modules, samples, options.batch_size)
        x0 = weights.read()
        check_runs_on_tensors(flow, x0.repeat(1 + len(flow.blocks)), len(x0))
        objective = Objective(model, weights, loss_fn, samples, options.weight_decay, distributed)
        try:
            purity = Purity(objective, modes, x0, chunk_size, options.batch_size)
            refinement = Refinement(flow, objective, options, observers, purity, x0)
        finally:
            objective.put(x0)
        label, recipe = origin or (type(model).__name__, None)
        described = f"{label} ({len(x0):,} weights, {samples.size:,} samples)"
        stored = vars(options) | {"metrics": list(observers.metrics), "maximize": weights.maximized}
        setup = Setup(
            repr(flow),
            described,
            (),
            flow.recipe,
            recipe,
            stored,
            definitions=marks_of({"flow": flow}, ()),
        )
        is_plain = maximize is None and options.batch_size is None
        mu = known_mu(model, loss_fn, samples.targets, options.weight_decay) if is_plain else None
        facts = {
            "dimension": len(x0),
            "samples": samples.size,
            "mu": mu,
            "epsilon": torch.finfo(like.dtype).eps,
        }
        is_first = not distributed or dist.get_rank() == 0
        result = functools.partial(_result, refinement, objective, setup, facts)
        store = (
            None
            if checkpoint is None
            else TrainingCheckpoint(checkpoint, refinement, objective, result, is_first)
        )
        is_whole = False
        try:
            if store is not None and (
                ended := store.resume(setup.inputs("train", None), overwrite)
            ):
                return ended
            _follow(refinement, options, store, progress and is_first)
            refinement.x = objective.shared(refinement.x)
            is_whole = refinement.status != Status.INTERRUPTED
        finally:
            objective.put(refinement.x)
            if store is not None:
                (store.save if is_whole else store.note_break)()
        return result()


def _follow(
    refinement: Refinement, options: Options, store: TrainingCheckpoint | None, progress: bool
) -> None:
    layout = "{desc}: {percentage:3.0f}%|{bar}| t = {n:.4g} [{elapsed}{postfix}]"
    with ProgressBar(
        total=options.times[-1], bar_format=layout, disable=not progress, miniters=0
    ) as bar:

        def pause() -> None:
            if store is not None:
                store.pause()
            if progress and refinement.solve is not None:
                stepper = refinement.solve.stepper
                bar.desc, bar.postfix = (
                    f"solve {len(refinement.records)}",
                    f"loss = {stepper.reading.loss:.5g}",
                )
                bar.update(min(stepper.t, options.times[-1]) - bar.n)

        refinement.run(pause)
