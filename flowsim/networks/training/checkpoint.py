"""A training run's result file, with the solver's state, so that a killed run can go on."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from flowsim.core.arguments import InputError
from flowsim.networks.objective.loss import Objective
from flowsim.networks.training.refinement import Refinement
from flowsim.results.container import Tree, same_tree
from flowsim.results.destination import Destination
from flowsim.results.files import FileInTheWay, FileName, Pacer, check_target
from flowsim.results.reading import load
from flowsim.results.training import Training


class TrainingCheckpoint:
    """It is written between steps only, so a resumed run repeats the same arithmetic."""

    def __init__(
        self,
        file: FileName,
        refinement: Refinement,
        objective: Objective,
        result: Callable[[], Training],
        writes: bool,
    ) -> None:
        """Of several processes, all make the same calls but one ``writes``."""
        self._file, self._refinement, self._objective, self._result = (
            file,
            refinement,
            objective,
            result,
        )
        self._writes, self._is_ours, self._pacer = writes, False, Pacer(self._update)

    def resume(self, inputs: Tree, overwrite: bool) -> Training | None:
        """Take up the stored run, if there is one. If it had ended, return its result."""
        file = self._destination = Destination.of(self._file, overwrite)
        refinement = self._refinement
        is_new = overwrite or not Path(file).is_file()
        if self._objective.anyone(is_new) and self._objective.anyone(not is_new):
            raise InputError(f"only some of the processes can see {file}; put it on a shared disk")
        if is_new:
            check_target(file, overwrite)
            return None
        file.adopt()
        earlier = load(file)
        state: Tree | None = getattr(earlier, "resumption", None)
        if state is None or not same_tree(earlier.inputs, inputs):
            raise FileInTheWay(f"{file} is no checkpoint of a run with these inputs")
        present = refinement.x0.numpy(force=True)
        if not any(np.array_equal(present, state.get(name, ())) for name in ("x0", "x", "left_at")):
            raise FileInTheWay(f"{file} began at other weights (is the model seeded as before?)")
        x0 = torch.from_numpy(state["x0"]).to(refinement.x0)
        if not np.allclose(self._objective.fingerprint(x0), state["fingerprint"], 1e-5, 0):
            raise FileInTheWay(f"the model, loss or data have changed since {file}")
        if state["stepper"] is None:
            refinement.x = torch.from_numpy(state["x"]).to(x0)
            self._objective.install(refinement.x)
            return dataclasses.replace(earlier, resumption=None)
        refinement.x0, refinement.initial_loss, self._is_ours = x0, earlier.initial_loss, True
        self._fingerprint = state["fingerprint"]
        refinement.restore(state, earlier.method)
        return None

    def pause(self) -> None:
        if self._is_ours:
            self._pacer.save_if_due()
        else:
            self._fingerprint, self._is_ours = (
                self._objective.fingerprint(self._refinement.x0),
                True,
            )
            self._update()

    def _write(self, file: Path) -> None:
        state = self._refinement.snapshot() | {"fingerprint": self._fingerprint}
        dataclasses.replace(self._result(), resumption=state).save(file)

    def _update(self) -> None:
        if self._writes:
            self._refinement.take_stock()
            self._destination.update(self._write)

    def save(self) -> None:
        if self._writes and self._is_ours:
            self._refinement.take_stock()
            self._destination.finish(self._write)

    def note_break(self) -> None:
        """After Ctrl-C or an exception, the same model object may be handed back to resume."""
        if self._writes and self._is_ours and self._destination.is_ours:
            stored = load(self._destination)
            stored.resumption["left_at"] = self._refinement.x.numpy(force=True)
            self._destination.finish(stored.save)
