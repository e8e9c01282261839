"""Writes api.md from the docstrings: python docs/write_api.py"""

import inspect
import re
from pathlib import Path

import flowsim as fs

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = "# API reference\n\n`docs/write_api.py` writes this page from the docstrings.\n"


def _signature(item):
    """Without annotations, which differ between versions of NumPy."""
    signature = inspect.signature(item)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in signature.parameters.items()
        if name != "self"
    ]
    text = str(inspect.Signature(parameters))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text).replace("<factory>", "...")


def _prose(item):
    text = (inspect.getdoc(item) or "").replace("``", "`")
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(r"^(Args|Attributes):$", r"\1:\n", text, flags=re.M)
    return re.sub(r"^    ([\w, ]+): ", r"- `\1`: ", text, flags=re.M)


def _members(kind):
    for name, member in inspect.getmembers_static(kind):
        function = getattr(member, "fget", getattr(member, "func", member))
        is_ours = inspect.isfunction(function) and function.__module__.startswith("flowsim.")
        if is_ours and function.__doc__ and not name.startswith("_") and "tree" not in name:
            call = _signature(function) if function is member else ""
            yield f"- `.{name}{call}`: {_prose(function).splitlines()[0]}"


def _entry(name, item):
    is_made_by_users = not (inspect.isclass(item) and item.__module__.startswith("flowsim.results"))
    is_called = is_made_by_users and name not in ("fs.InputError", "fs.Problem", "fs.State")
    parts = [f"### {name}", f"`{name}{_signature(item)}`" if is_called else ""]
    own = vars(item).get("__doc__") if inspect.isclass(item) else item.__doc__
    parts.append(_prose(item) if own and not own.startswith(f"{item.__name__}(") else "")
    if inspect.isclass(item):
        shared = ("plot", "save", "to_dict", "inputs", "interrupted")
        parts.append("\n".join(m for m in _members(item) if not m[4:].startswith(shared)))
    return "\n\n".join(filter(None, parts))


def page():
    names = {f"fs.{name}": getattr(fs, name) for name in dir(fs) if name != "optim"}
    optimisers = "GenFlow", "GenFlowM", "FxTSGF", "FxTSGFM", "SVRG"
    names |= {f"fs.optim.{name}": getattr(fs.optim, name) for name in optimisers}
    groups = {"Functions": [], "Plots": [], "Declarations": [], "Results": []}
    for name, item in names.items():
        if inspect.isclass(item):
            group = "Results" if item.__module__.startswith("flowsim.results") else "Declarations"
        else:
            group = "Plots" if name.startswith("fs.plot_") else "Functions"
        groups[group].append(_entry(name, item))
    groups["Results"].insert(0, "All have `save(file)`, `plot(kind)`, `to_dict()` and `inputs`.")
    sections = (f"## {title}\n\n" + "\n\n".join(entries) for title, entries in groups.items())
    return "\n".join([_INTRODUCTION, "\n\n".join(sections), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
