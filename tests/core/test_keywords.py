"""A keyword that a function does not know is named, before any work is done."""

import inspect

import pytest

import flowsim as fs

G, BOWL = fs.flow("genflow", p=3, q=1.5), fs.expression("x^2/2")
FUNCTIONS = [name for name in fs.__all__ if inspect.isfunction(getattr(fs, name))]
# These learn from their arguments which keywords they take.
ARGUMENTS = {
    "flow": lambda: ["genflow"],
    "method": lambda: ["gd", 0.1],
    "model": lambda: ["mlp", (1, 8, 8)],
    "problem": lambda: ["rosenbrock"],
    "rerun": lambda: [fs.simulate(G, BOWL, [1])],
    "sweep": lambda: [G, BOWL, [1]],
    "verify": lambda: [G, BOWL, [1]],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function(name):
    with pytest.raises(fs.InputError, match="max_sped"):
        getattr(fs, name)(*ARGUMENTS.get(name, list)(), max_sped=10)


def test_keywords_that_are_passed_on():
    for call in (
        lambda: fs.design("genflow", BOWL, max_speed=10),
        lambda: fs.verify(G, BOWL, max_speed=10),
        lambda: fs.verify(fs.method("genflow", 0.1), BOWL, [1], max_speed=10),
        lambda: fs.simulate(G, BOWL, [1]).plot(max_speed=10),
    ):
        with pytest.raises(fs.InputError, match="max_speed"):
            call()
