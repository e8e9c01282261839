"""A Python callable as a tape."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from flowsim.arguments import Array
from flowsim.compiled.tape import Op, Tape, dense_entries, indices

Map = Callable[[Array], Array]

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t, ctypes.c_ssize_t)


def difference_jacobian(function: Map, point: Array, value: Array, unit: float = 1.0) -> Array:
    """Forward differences, good to about 1e-8 if the function bends on the scale of ``unit``."""
    shifted = point + np.diag(1.5e-8 * np.maximum(np.abs(point), unit))
    steps = shifted.diagonal() - point
    return (np.array([function(row) for row in shifted]) - value).T / steps


class Callback:
    """Owns a tape that calls Python, and must outlive it.

    ctypes would swallow an exception. It is kept here instead, and the tape gives NaN from then
    on, so that the integrator soon returns and `reraise` can pass it to the caller.
    """

    def __init__(
        self,
        function: Map,
        inputs: int,
        outputs: int,
        jacobian: Callable[[Array, Array], Array] | None = None,
        exact: bool = False,
    ) -> None:
        """``jacobian`` takes the point and the value there. By default it is differenced."""
        self._function = function
        self._jacobian = jacobian or functools.partial(difference_jacobian, function)
        self._error: BaseException | None = None
        registers = np.zeros((inputs + outputs + outputs * inputs, 4))
        self._input, self._output, self._entries = np.split(registers, [inputs, inputs + outputs])
        self._pointer = _SIGNATURE(self._call)
        self.tape = Tape(
            code=indices([(Op.CALL, 0, 0, 0), (Op.CALL, 0, 1, 0)], 4),
            value_length=1,
            registers=registers,
            outputs=indices(range(inputs, inputs + outputs)),
            entries=dense_entries(outputs, inputs, inputs + outputs),
            constant=False,
            callback=ctypes.cast(self._pointer, ctypes.c_void_p).value or 0,
            jacobian_error=1e-14 if exact else 3e-8,
        )

    def _call(self, wants_jacobian: int, first_lane: int) -> None:
        try:
            if self._error is not None:
                return
            if wants_jacobian:  # too costly to take in more than one lane
                jacobian = self._jacobian(self._input[:, 3].copy(), self._output[:, 3])
                self._entries[:] = jacobian.reshape(-1, 1)
            else:
                for lane in range(first_lane, 4):
                    self._output[:, lane] = self._function(self._input[:, lane].copy())
        except BaseException as error:
            self._error = error
            self._output[:] = self._entries[:] = np.nan

    @property
    def interrupted(self) -> bool:
        return isinstance(self._error, KeyboardInterrupt)

    def reraise(self) -> None:
        """Raise what the callable raised, unless it was Ctrl-C, which ends a run with a status."""
        if self._error is not None and not isinstance(self._error, KeyboardInterrupt):
            raise self._error
