"""Fewer steps in the path of a very large state, which would otherwise outgrow all else.

Each coordinate's arrival takes a short step of its own, but hardly bends the path as a whole.
"""

import numpy as np

from flowsim.results.path import Piece

_NODES = (1 - np.cos(np.linspace(0, np.pi, 5))) / 2
_FIT = np.linalg.inv(np.vander(_NODES, increasing=True))


def _merged(piece: Piece, tolerance: float) -> list[Piece]:
    """One quartic, if at every step it is off by no more than that share of the whole move."""
    times, states, origin = piece
    if len(times) < 2:
        return [piece]
    ends = np.append(0, np.cumsum(times[:, 1])) / times[:, 1].sum()
    steps = np.minimum(np.searchsorted(ends, _NODES, "right"), len(times)) - 1
    powers = np.vander((_NODES - ends[steps]) / np.diff(ends)[steps], 5, increasing=True)
    offsets = states[:, 0] - states[0, 0]
    moves = offsets[steps] + np.einsum("sj,sjd->sd", powers[:, 1:], states[steps, 1:])
    quartic, scale = _FIT @ moves, np.abs(moves[-1]).max()
    misfits = (np.vander(ends[:-1], 5, increasing=True) @ quartic - offsets) / scale
    if np.linalg.norm(misfits, axis=1).max() <= tolerance * np.linalg.norm(moves[-1] / scale):
        quartic[0] = states[0, 0]
        return [Piece(np.array([[times[0, 0], times[:, 1].sum()]]), quartic[None], origin)]
    halves = zip(np.array_split(times, 2), np.array_split(states, 2), strict=True)
    return [part for half in halves for part in _merged(Piece(*half, origin), tolerance)]


def thinned(piece: Piece, tolerance: float) -> Piece:
    """Of quartics on an even clock. The last step stays, since a run may end within it."""
    times, states, origin = piece
    parts = _merged(Piece(times[:-1], states[:-1], origin), tolerance)
    parts.append(Piece(times[-1:], states[-1:], origin))
    return Piece(np.vstack([p.times for p in parts]), np.vstack([p.states for p in parts]), origin)
