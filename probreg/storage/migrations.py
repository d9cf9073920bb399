"""Brings an earlier version's document up to date, so that the layout knows only the current."""

import re
from typing import Any

_ROW_LABELS = re.compile(r"; worst first, the rows are .*(?=\)\. The posterior without)", re.DOTALL)


def from_version_1(document: dict[str, Any]) -> None:
    """In place. Version 1 had no causes of dropped rows, and named rows in LOO's warning."""
    pending = [document["content"]]
    for content in pending:
        for model in (content.get("model"), content.get("estimates", {}).get("model")):
            if model is not None:
                del model["version"]
                model["dropped_by"] = []
        if problem := content["findings"].get("loo_problem"):
            problem = _ROW_LABELS.sub("", problem).replace("those rows", "the data")
            content["findings"]["loo_problem"] = problem
        fits = content.get("fits", [])
        pending += [fit for _, fit in fits] if content["kind"] == "comparison" else fits


# The first takes version 1 to version 2, and so on.
MIGRATIONS = (from_version_1,)
