"""Branch and bound: a lower bound on a quantity over a box, from bounds on its parts."""

import heapq
import itertools
import math
from collections.abc import Callable

import numpy as np

from flowsim.core.arguments import Array
from flowsim.verification.constants.intervals import OutsideDomain

Bound = Callable[[Array, Array], float]  # from a box's two corners

MAX_BRANCHED = 6  # variables; with more, only the whole box is tried


def lower_bound(
    bound: Bound,
    corners: tuple[Array, Array],
    centre: Array,
    aim: Callable[[Array], float],
    budget: int,
) -> float:
    """Split the box with the least bound, until that meets the aim or the boxes are used up.

    ``aim`` is shown the middle of that box, where the quantity may be less than was known.
    Sides are halved on an asinh scale around ``centre``, which suits huge boxes and small ones.
    """

    def entry(low: Array, high: Array, inherited: float) -> tuple[float, int, Array, Array]:
        try:
            return max(inherited, bound(low, high)), next(counter), low, high
        except OutsideDomain:
            return inherited, next(counter), low, high

    counter = itertools.count()
    queue = [entry(*corners, -math.inf)]
    for _ in range(budget // 2 if len(centre) <= MAX_BRANCHED else 0):
        least, _, low, high = queue[0]
        first, last = np.clip(np.arcsinh([low - centre, high - centre]), -700, 700)
        middle = centre + np.sinh((first + last) / 2)
        k = np.argmax(last - first)
        if least >= aim(middle) or not low[k] < middle[k] < high[k]:
            break
        is_cut = np.arange(len(low)) == k
        heapq.heapreplace(queue, entry(low, np.where(is_cut, middle, high), least))
        heapq.heappush(queue, entry(np.where(is_cut, middle, low), high, least))
    return queue[0][0]
