"""A Python callable as a tape."""

import ctypes
from collections.abc import Callable

import numpy as np

from flowsim.compiled.jit import inlined
from flowsim.compiled.patterns import Pattern, full_pattern, indices
from flowsim.compiled.tape import NO_PLACES, Op, Tape
from flowsim.core.arguments import Array

Map = Callable[[Array], Array]

# From a point, the value there, and whether an approximation will do. It gives a Jacobian's slots;
# or else, to keep the last ones, their relative error as a positive number.
Slopes = Callable[[Array, Array, bool], Array | float]

DIFFERENCE_STEP = 1.5e-8
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t, ctypes.c_ssize_t)
_CODE = indices([(Op.CALL, 0, 0, 0), (Op.CALL, 0, 1, 0)], 4)


def difference_jacobian(function: Map, point: Array, value: Array, unit: float = 1.0) -> Array:
    """Forward differences, good to about 1e-8 if the function bends on the scale of ``unit``."""
    shifted = point + np.diag(DIFFERENCE_STEP * np.maximum(np.abs(point), unit))
    steps = shifted.diagonal() - point
    return (np.array([function(row) for row in shifted]) - value).T / steps


class Hook:
    """A Python function of two integers, at an address that is valid while this object lives.

    ctypes would swallow an exception. It is kept here instead, and the function is not called
    again.
    """

    def __init__(self, function: Callable[[int, int], None], on_error: Callable[[], None]) -> None:
        errors = self.errors = list[BaseException]()

        def guarded(first: int, second: int) -> None:
            try:
                if not errors:
                    function(first, second)
            except BaseException as error:
                errors.append(error)
                on_error()

        self._pointer = _SIGNATURE(guarded)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0


class Callback:
    """Owns a tape that calls Python, and must outlive it.

    After an exception the tape gives NaN, so that the integrator soon returns and `reraise` can
    pass it to the caller. The last register holds `allow_drift`'s wish and `drift`'s answer.
    """

    def __init__(
        self,
        function: Map,
        inputs: int,
        outputs: int,
        slopes: Slopes | None = None,
        exact: bool = False,
        pattern: Pattern | None = None,
    ) -> None:
        """By default the Jacobian is differenced, and full."""
        pattern = pattern or full_pattern(outputs, inputs)
        registers, kept = np.zeros((inputs + outputs + 1, 4)), np.zeros(len(pattern.columns))
        points, results, notes = registers[:inputs].T, registers[inputs:-1].T, registers[-1]
        differentiate = slopes or (lambda x, value, _: difference_jacobian(function, x, value))

        def call(wants_jacobian: int, first_lane: int) -> None:
            if not wants_jacobian:
                for lane in range(first_lane, 4):
                    results[lane] = function(points[lane].copy())
                return
            # That is too costly to take in more than one lane.
            found = differentiate(points[3].copy(), results[3], bool(notes[0]))
            notes[:] = 0.0
            if isinstance(found, float):
                notes[3] = found
            else:
                kept[:] = found.ravel()

        def spoil() -> None:
            results[:], kept[:], notes[:] = np.nan, np.nan, 0.0

        self._hook = Hook(call, spoil)
        self.tape = Tape(
            code=_CODE,
            value_length=1,
            registers=registers,
            outputs=indices(np.arange(inputs, inputs + outputs)),
            pattern=pattern,
            places=NO_PLACES,
            slopes=kept,
            constant=False,
            callback=self._hook.address,
            jacobian_error=1e-14 if exact else 3e-8,
        )

    @property
    def interrupted(self) -> bool:
        return any(isinstance(error, KeyboardInterrupt) for error in self._hook.errors)

    def reraise(self) -> None:
        """Raise what the callable raised, unless it was Ctrl-C, which ends a run with a status."""
        if self._hook.errors and not self.interrupted:
            raise self._hook.errors[0]


@inlined
def allow_drift(tape: Tape) -> None:
    """For its next Jacobian, a tape that calls Python may keep an old one that is still close."""
    if tape.callback != 0:
        tape.registers[-1, 0] = 1.0


@inlined
def drift(tape: Tape) -> float:
    """The relative error of a Jacobian that was kept, or 0 if it is new."""
    return tape.registers[-1, 3] if tape.callback != 0 else 0.0
