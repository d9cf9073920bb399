"""Data for the tests: simulated frames, and answers from R where they are at hand."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"
UNSEPARATED = ["birthwt", "bacteria", "ucb_admissions", "housing", "chile", "alligators"]
SEPARATED = ["endometrial", "iris"]


def reference_case(name):
    """A frame and R's answers for it."""
    if not REFERENCE.is_dir():
        if os.environ.get("PROBREG_REQUIRE_REFERENCE"):
            pytest.fail(f"the answers from R are required, and {REFERENCE} is missing")
        pytest.skip("the answers from R are not beside this checkout")
    answers = json.loads((REFERENCE / f"{name}.json").read_text())
    return pd.read_csv(REFERENCE / f"{name}.csv", keep_default_na=False, na_values=[""]), answers


def design_case(name):
    """The same for grouped, ordinal, matched, survey and imputed data."""
    return reference_case(f"designs/{name}")


def reference_model(name):
    """The model that R fitted, and R's answers."""
    import probreg as pr

    frame, answers = reference_case(name)
    options = {key: answers[key] for key in ("reference", "weights", "offset")}
    return pr.Model(answers["formula"], frame, **options), answers


def beside(table, expected):
    """R's rows joined to a table of ours. R's columns end in _r."""
    expected = pd.DataFrame(expected)
    keys = [key for key in ("outcome", "term") if key in expected]
    expected = expected.rename(columns=lambda name: name if name in keys else f"{name}_r")
    joined = expected.merge(table.astype(dict.fromkeys(keys, str)), on=keys)
    assert len(joined) == len(expected)
    return joined


def simulated(rows=300, classes=2, seed=0):
    """Columns y, age, dose, smoker, region, count (whole weights) and shift (an offset)."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(50, 12, rows),
            "dose": rng.lognormal(0, 0.6, rows),
            "smoker": rng.integers(0, 2, rows),
            "region": rng.choice(["east", "north", "south"], rows, p=[0.5, 0.3, 0.2]),
            "count": rng.integers(1, 4, rows),
            "shift": rng.normal(0, 0.3, rows),
        }
    )
    x = np.column_stack(
        [(frame.age - 50) / 12, frame.dose - 1, frame.smoker, frame.region == "north"]
    )
    logits = x @ rng.normal(0, 0.5, (4, classes))
    frame["y"] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return frame


def two_by_two(unexposed=(10, 40), exposed=(20, 40)):
    """Rows of x and y from (events, total) in each group."""
    x = np.repeat([0, 1], [unexposed[1], exposed[1]])
    y = np.concatenate([np.arange(total) < events for events, total in (unexposed, exposed)])
    return pd.DataFrame({"x": x, "y": y.astype(int)})
