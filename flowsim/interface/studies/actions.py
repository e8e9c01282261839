"""The kinds of study, by their action."""

from typing import Any

from flowsim.core.arguments import look_up, under
from flowsim.interface.studies import analysis_schema as analyses
from flowsim.interface.studies.network_schema import RaceStudy, TrainingStudy
from flowsim.interface.studies.schema import FunctionStudy, Study
from flowsim.interface.studies.tables import validated

_STUDIES: dict[str, type[Study]] = {
    "simulate": FunctionStudy,
    "verify": FunctionStudy,
    "sweep": FunctionStudy,
    "train": TrainingStudy,
    "certify": analyses.CertifyStudy,
    "critical-points": analyses.CriticalStudy,
    "escape": analyses.EscapeStudy,
    "design": analyses.DesignStudy,
    "disturb": analyses.DisturbStudy,
    "iterate": analyses.IterateStudy,
    "linear-rate": analyses.IterateStudy,
    "compare": analyses.CompareStudy,
    "step-sizes": analyses.StepSizeStudy,
    "race": RaceStudy,
}

STUDY_KEYS = list({key: None for study in _STUDIES.values() for key in study.model_fields})


def kind_of(table: dict[str, Any]) -> type[Study]:
    with under("action"):
        return look_up("action", table.get("action", "verify"), _STUDIES)


def validated_study(table: dict[str, Any]) -> Study:
    return validated(kind_of(table), table)
