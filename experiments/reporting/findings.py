"""Saves a run's findings in its folder, so that a comparison need not diagnose the run again."""

import json
import warnings

from experiments.analysis.explain.diagnosis import Diagnosis, diagnose
from experiments.reporting import diagnosis_text
from experiments.results.files import write_result
from experiments.results.reading import Result
from experiments.support.errors import FabriclabWarning, InputError
from experiments.support.interrupts import Abandoned, abandonable

LEFT_OUT = "The findings were left out of this report. To get them, run `fabriclab explain` on the run's folder."

_FILE = "findings.json"
_MAX_HOPS = 1_000_000
_MAX_ROWS = 50_000  # of ports and connections, in the flow model


def diagnose_and_keep(result: Result, plots: bool) -> Diagnosis | None:
    """Returns the diagnosis and saves its findings, or returns None for a large run, whose report must stay quick."""
    if _is_large(result, plots):
        return None
    try:
        diagnosis = abandonable(lambda: diagnose(result))
    except Abandoned:
        return None
    except InputError as error:  # that must not cost the run its report
        warnings.warn(str(error), FabriclabWarning, stacklevel=1)
        return None
    write_result(result.folder / _FILE, json.dumps(diagnosis_text.findings(diagnosis), indent=2) + "\n")
    return diagnosis


def _is_large(result: Result, plots: bool) -> bool:
    if result.is_flow_model:
        return result.count_rows("ports.csv") + result.count_rows("connections.csv") > _MAX_ROWS
    hops = result.summary["counters"]["packet_hops"] / max(1, len(result.collectives))
    return bool(hops > _MAX_HOPS and (result.collectives or not plots))


def findings_of(result: Result, diagnose_missing: bool) -> list[str]:
    """Returns a run's saved findings, largest cause first. Without any, it diagnoses the run only if asked."""
    if (result.folder / _FILE).exists():
        return [str(finding) for finding in json.loads((result.folder / _FILE).read_bytes())]
    return diagnosis_text.findings(diagnose(result)) if diagnose_missing else [LEFT_OUT]
