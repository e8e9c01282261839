"""Flags that would have no effect beside the others.

A scenario may hold the same keys, since those at its top serve several studies.
"""

import inspect
from typing import Any

import flowsim as fs
from flowsim.interface.cli.console import remark
from flowsim.interface.cli.flags import Table


def _refuse_fixed_and_varied(table: Table) -> None:
    """A value that --grid or --vary would replace, unless the flow or problem cannot do without."""
    from flowsim.definitions.flows.registry import FLOWS
    from flowsim.definitions.problems.catalogue import PROBLEMS

    flag = "grid" if "grid" in table else "vary"
    varied = table.get(flag, {})
    for owner, builders in ("flow", FLOWS), ("problem", PROBLEMS):
        fixed = table.get(owner, {})
        if not varied or fixed.get("name") not in builders:
            continue
        for name, parameter in inspect.signature(builders[fixed["name"]]).parameters.items():
            is_varied = name in varied or f"{owner}.{name}" in varied
            if is_varied and name in fixed and parameter.default is not parameter.empty:
                raise fs.InputError(f"{name} is given twice, as {fixed[name]!r} and in --{flag}")


def _needs(table: Table) -> dict[str, tuple[bool, str]]:
    """For each key that needs something else: whether that is there, and what it is."""
    if table["action"] == "race":
        return {
            "tune_epochs": ("tune" in table, "--tune"),
            "discriminator_pace": (table["model"]["name"] == "cgan", "--model cgan"),
        }
    if table["action"] == "compare":
        from flowsim.analyses.comparison import built_entry

        are_flows = [isinstance(built_entry(entry)[0], fs.Flow) for entry in table["entries"]]
        return {
            "t_end": (any(are_flows), "a flow; for a method, give --steps"),
            "steps": (not all(are_flows), "a method; for a flow, give --t-end"),
        }
    return {}


def refuse_idle_flags(table: Table) -> None:
    _refuse_fixed_and_varied(table)
    for key, (is_met, what) in _needs(table).items():
        if key in table and not is_met:
            raise fs.InputError(f"--{key.replace('_', '-')} goes with {what}")


def remark_on_idle_flags(scenarios: list[Any], size: str | None, data: object) -> None:
    """These are no error, so that one command line serves every scenario."""
    from flowsim.interface.studies.scenario import reads_files

    if size is not None and not any(scenario.has_sizes for scenario in scenarios):
        remark("--size has no effect here: no sizes are defined.")
    studies = [study for scenario in scenarios for study in scenario.studies.values()]
    if data is not None and not any(map(reads_files, studies)):
        remark("--data has no effect here: no study reads MNIST or CIFAR-10.")
