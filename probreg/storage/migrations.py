"""Brings an earlier version's file up to date, so that the layout knows only the current one."""

import re
from typing import Any

from probreg.array_types import Array

Json = dict[str, Any]

_ROW_LABELS = re.compile(r"; worst first, the rows are .*(?=\)\. The posterior without)", re.DOTALL)
_CLUSTERED = re.compile(r"clustered(?: by (.*))? \([\d,]+ clusters", re.DOTALL)


def from_version_1(content: Json, arrays: dict[str, Array]) -> None:
    """In place."""
    if content["kind"] == "comparison":
        for _, fit in content["fits"]:
            _fit_from_version_1(fit, arrays)
    elif content["kind"] == "one_vs_rest":
        whole = _model_from_version_1(content["model"])
        for position, fit in enumerate(content["fits"]):
            _fit_from_version_1(fit, arrays)
            rest = whole["classes"][:position] + whole["classes"][position + 1 :]
            fit["estimates"]["model"] |= {"outcome": whole["outcome"], "rest": rest}
    else:
        _fit_from_version_1(content, arrays)


def _model_from_version_1(model: Json) -> Json:
    model |= {key: [] for key in ("dropped_by", "rest", "empty_classes", "each_cut", "groups")}
    model |= {"trials": None, "sets": None, "n_sets": 0, "n_sets_dropped": 0}
    model |= {"ordinal": False, "is_ordered": False, "survey": None}
    return model


def _fit_from_version_1(fit: Json, arrays: dict[str, Array]) -> None:
    """Version 1 had keys of its own for each kind, and parameters as (outcomes, terms)."""
    estimates, findings, run = fit["estimates"], fit["findings"], fit.setdefault("run", None)
    _model_from_version_1(estimates["model"])
    for key in ("theta", "covariance", "degrees_of_freedom", "separation", "groups"):
        estimates.setdefault(key, None)
    estimates["single_cluster_terms"] = estimates.pop("unmeasured", [])
    for basis in filter(None, (estimates["basis"], fit.get("basis"))):
        basis["rotation"] = basis.pop("mix")
    matrices = [estimates["theta"], (estimates["separation"] or {}).get("directions")]
    matrices += [run and run[key] for key in ("theta", "r_hat", "ess_bulk", "ess_tail")]
    matrices.append((fit.get("prior") or {}).get("mean"))
    for name in filter(None, matrices):
        arrays[name] = arrays[name].reshape(*arrays[name].shape[:-2], -1)
    descent = {key: fit.get(key) for key in ("basis", "losses", "weights", "status", "steps")}
    fit["descent"] = descent if fit["kind"] == "gradient_descent" else None
    fit["prior"], fit["refits"] = fit.get("prior"), fit.get("refits", [])
    fit["integration"] = None
    if fit["prior"]:
        fit["prior"]["learned"] = None
    fit["sandwich"] = _sandwich(fit.get("sandwich"), estimates["degrees_of_freedom"])
    if fit["kind"] == "firth":
        findings["wald_by_default"] = True
    if problem := findings.get("loo_problem"):
        findings["loo_problem"] = _ROW_LABELS.sub("", problem).replace("those rows", "the data")


def _sandwich(sentence: str | None, df: float | None) -> Json | None:
    if sentence is None:
        return None
    robust = {"kind": "robust", "column": None, "clusters": None, "survey": None}
    if df is not None and (clustered := _CLUSTERED.match(sentence)):
        return robust | {"kind": "clustered", "column": clustered[1], "clusters": int(df) + 1}
    return robust


# The first takes version 1 to version 2, and so on.
MIGRATIONS = (from_version_1,)
