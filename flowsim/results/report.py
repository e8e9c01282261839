"""The result of checking a guarantee."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from flowsim.core.arguments import Array
from flowsim.core.bounds import BOUND_TITLES, Claim, Envelope, claim_from_constants
from flowsim.results.base import Result, json_ready
from flowsim.results.container import Tree
from flowsim.results.group import RunGroup
from flowsim.results.record import decoded, encoded
from flowsim.results.region import Region
from flowsim.results.run import Endpoint, Run, Status, remarks, time_cells
from flowsim.results.search import Search
from flowsim.results.setup import Setup
from flowsim.results.summary import (
    MAX_ROWS,
    Row,
    Summary,
    exact_text,
    number_text,
    point_text,
    snapped,
)
from flowsim.results.verdicts import Finding, Judged, MuSource, Scope, Verdict, worst

_PLAIN = ("many", "source", "mu", "mu_source", "scope")
_OPTIONAL = ("region", "search")


def _end_cells(run: Run) -> Row:
    return {"end": point_text(snapped(run.final_x)), "endpoint": _end_kind(run)}


def _end_kind(run: Run) -> str:
    if run.status != Status.SETTLED:
        return "not at rest"
    return "saddle or maximum" if run.endpoint == Endpoint.SADDLE else run.endpoint


def _end_rows(runs: list[Run]) -> Summary:
    """Each distinct point of rest, with those that are no minimum first."""
    settled = (run for run in runs if run.status == Status.SETTLED)
    ranked = sorted(settled, key=lambda run: run.endpoint == Endpoint.MINIMUM)
    counts = Counter(tuple(_end_cells(run).items()) for run in ranked)
    rows = [dict(cells) | {"starts": str(count)} for cells, count in counts.items()]
    more = [f"The runs end at {len(rows) - MAX_ROWS} more points."] if len(rows) > MAX_ROWS else []
    return [rows[:MAX_ROWS], *more] if rows else []


@dataclass(frozen=True, eq=False)
class Case:
    """One start: its run, its Lyapunov function ``v`` at times ``t``, and what they showed."""

    run: Run
    t: Array
    v: Array
    bounds: dict[str, float]
    findings: dict[str, Finding]
    envelope: Array | None = None  # at those times, for a guarantee of that kind

    @property
    def verdict(self) -> Verdict:
        return worst(self.findings.values()).verdict

    def to_tree(self) -> Tree:
        findings = encoded(self.findings)
        return {
            "t": self.t,
            "v": self.v,
            "bounds": self.bounds,
            "findings": findings,
            "envelope": self.envelope,
        }

    @classmethod
    def from_tree(cls, run: Run, tree: Tree) -> "Case":
        findings = decoded(dict[str, Finding], tree["findings"])
        return cls(run, tree["t"], tree["v"], tree["bounds"], findings, tree.get("envelope"))


@dataclass(frozen=True, eq=False, repr=False)
class Report(Judged, Result):
    """What `verify` found.

    Times and bounds are numbers, or None if unknown, for one start. For many starts they are
    arrays, with NaN for unknown.

    Attributes:
        source: Whose claim was checked.
        inequality: That claim, with its constants. None without a usable μ.
        claim: The user's own constants, if those were checked.
        mu_source: "proved", "stated" or "estimated"; None without a μ.
        scope: What the verdict covers.
        region: Where μ was proved, unless that is everywhere.
        search: How the starts were found, if `worst_case` found them.
    """

    kind = "report"

    setup: Setup
    cases: tuple[Case, ...]
    many: bool
    source: str
    inequality: Claim | Envelope | None
    claim: Claim | None
    mu: float | None
    mu_source: MuSource | None
    scope: Scope
    region: Region | None = None
    search: Search | None = None
    asked: Tree | None = None

    @cached_property
    def findings(self) -> dict[str, Finding]:
        """For the assumptions, the inequality and the time: the worst finding over the starts."""
        names, clearest = self.cases[0].findings, self._clearest_violation
        found = {name: worst(case.findings[name] for case in self.cases) for name in names}
        own = clearest.findings.items() if clearest else ()
        return found | {name: each for name, each in own if each.verdict == Verdict.VIOLATED}

    @property
    def _clearest_violation(self) -> Case | None:
        """Of those that fail at least half as badly as the worst, the one of most ordinary size."""
        broken = [case for case in self.cases if case.verdict == Verdict.VIOLATED]
        margins = [min(worst(case.findings.values()).margin, 1) for case in broken]
        clear = [c for c, m in zip(broken, margins, strict=True) if m <= (1 + min(margins)) / 2]
        return min(clear, key=lambda c: abs(math.log(math.hypot(*c.run.x0, 1e-300))), default=None)

    @property
    def runs(self) -> list[Run]:
        return [case.run for case in self.cases]

    def _per_start(self, values: list[float | None]) -> Any:
        return np.array(values, dtype=float) if self.many else values[0]

    @property
    def time_to_tol(self) -> Any:
        return self._per_start([run.time_to_tol for run in self.runs])

    @property
    def settling_time(self) -> Any:
        return self._per_start([run.settling_time for run in self.runs])

    @property
    def time_error(self) -> Any:
        return self._per_start([run.time_error for run in self.runs])

    @property
    def lemma1_bound(self) -> float | None:
        """The same for every start."""
        return getattr(self.inequality, "bound", None)

    @property
    def sharp_bound(self) -> Any:
        """T(V0), the settling time of the inequality taken as an equation."""
        return self._per_start([case.bounds.get("sharp") for case in self.cases])

    @property
    def bounds(self) -> dict[str, Any]:
        """Every bound by name. All but "sharp" are the same for every start."""
        known = {name: bound for case in self.cases for name, bound in case.bounds.items()}
        return known | ({"sharp": self.sharp_bound} if "sharp" in known else {})

    @property
    def slowest(self) -> Case:
        return max(self.cases, key=lambda case: case.run.duration)

    @property
    def usage(self) -> dict[str, float]:
        """How much of each bound the slowest start uses."""
        case = self.slowest
        return {name: case.run.duration / b for name, b in case.bounds.items() if 0 < b < math.inf}

    @property
    def counterexample(self) -> Array | None:
        """A start that breaks the claim, to pass to `verify` or `simulate` again."""
        return clearest.run.x0 if (clearest := self._clearest_violation) else None

    @property
    def _group(self) -> RunGroup:
        return RunGroup(self.setup, tuple(self.runs))

    @property
    def inputs(self) -> Tree:
        x0 = self._group.x0 if self.many else self.runs[0].x0
        return self.asked or self.setup.inputs("verify", x0, claim=self.claim and vars(self.claim))

    @property
    def interrupted(self) -> bool:
        return self._group.interrupted or bool(self.search and self.search.interrupted)

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON data."""
        names = ["verdict", "checks", "scope", "message", "source", "mu", "mu_source"]
        names += ["time_to_tol", "settling_time", "time_error"]
        names += ["lemma1_bound", "sharp_bound", "bounds", "usage", "counterexample"]
        summary = encoded({name: getattr(self, name) for name in [*names, *_OPTIONAL, "findings"]})
        summary["slowest_start"] = self.slowest.run.x0
        summary["inequality"] = self.inequality and vars(self.inequality)
        summary["runs"] = [{**case.run.to_dict(), "verdict": case.verdict} for case in self.cases]
        return json_ready({"flow": self.setup.flow, "problem": self.setup.problem, **summary})

    def to_tree(self) -> Tree:
        return self._group.to_tree() | {
            "cases": [case.to_tree() for case in self.cases],
            "inequality": self.inequality and vars(self.inequality),
            "claim": self.claim and vars(self.claim),
            **{name: encoded(getattr(self, name)) for name in (*_PLAIN, *_OPTIONAL, "asked")},
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> "Report":
        group = RunGroup.from_tree(tree)
        return cls(
            setup=group.setup,
            cases=tuple(map(Case.from_tree, group.runs, tree["cases"])),
            many=tree["many"],
            source=tree["source"],
            inequality=claim_from_constants(tree["inequality"]),
            claim=claim_from_constants(tree["claim"]),
            mu=tree["mu"],
            mu_source=tree["mu_source"] and MuSource(tree["mu_source"]),
            scope=Scope(tree["scope"]),
            region=decoded(Region, tree.get("region")),
            search=decoded(Search, tree.get("search")),
            asked=tree.get("asked"),
        )

    def _start_rows(self) -> Summary:
        cases, notes = list(self.cases), []
        if len(cases) > MAX_ROWS:
            notes.append(f"Of {len(cases)} starts, those with the worst verdicts and times:")
            cases.sort(key=lambda case: (case.verdict == Verdict.HOLDS, -case.run.duration))
        rows = [
            time_cells(case.run)
            | {
                BOUND_TITLES[name]: number_text(case.bounds.get(name))
                for name in ("sharp", "lemma1")
                if name in self.bounds
            }
            | _end_cells(case.run)
            | {"verdict": case.verdict}
            for case in cases[:MAX_ROWS]
        ]
        return [*notes, rows, *(_end_rows(self.runs) if notes else []), *remarks(self.runs)]

    def search_summary(self) -> Summary:
        run, bounds = self.slowest.run, self.slowest.bounds
        what = "settles at" if run.duration == run.settling_time else "reaches gtol at"
        what = what if run.status == "settled" else "is still unsettled at"
        slowest = f"The slowest start, {exact_text(run.x0)}, {what} t = {run.duration:.7g}."
        rows = [
            {
                "bound": BOUND_TITLES.get(name, name),
                "time": number_text(bounds[name]),
                "used": f"{share:.2%}",
            }
            for name, share in self.usage.items()
        ]
        found = self.search.remarks() if self.search else []
        return [slowest, *found, *([rows] if rows else []), *_end_rows(self.runs)]

    def summary(self) -> Summary:
        lines = [self.setup.heading]
        if self.inequality is not None:
            lines.append(f"{self.source[:1].upper()}{self.source[1:]}: {self.inequality}")
        body = self.search_summary() if self.search else self._start_rows()
        start = self.counterexample
        last = [] if start is None else [f"To see it again, start from {exact_text(start)}"]
        return [*lines, *body, *self._conclusion(self.scope), *last]

    def __repr__(self) -> str:
        return self._brief("verdict", "scope", "settling_time", "sharp_bound", "lemma1_bound")
