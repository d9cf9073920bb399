"""Writes a saved file of each kind, and beside it the values that it must give when loaded.

    python tests/saved/write.py [FOLDER]

The default folder is that of the current format version. Once a version is released, its folder
never changes: it stands for the files that users have. The expected values come from the fits
before they are saved. The fits themselves are checked against other programs elsewhere.
"""

import json
import sys
import warnings
from pathlib import Path

import pandas as pd

import probreg as pr
from probreg.storage.container import VERSION

HERE = Path(__file__).parent
NEW_ROWS = pd.DataFrame(
    {
        "age": [38.0, 50.5, 61.0],
        "dose": [0.7, 1.0, 2.2],
        "smoker": [0, 1, 1],
        "region": ["south", "east", "north"],
        "shift": [0.1, 0.0, -0.2],
        "clinic": [1, 1, 1],
    }
)
ARRAY_COLUMNS = ["age", "dose"]


def training_rows():
    rows = pd.read_csv(HERE / "rows.csv")
    return rows.assign(tries=rows["count"] + 1)


def imputed(rows):
    return [rows.assign(dose=rows.dose.mask(rows.index < 9, fill)) for fill in (0.5, 1.0, 1.5)]


def fits(rows):
    binary = pr.Model("ill ~ age + region", rows)
    three = pr.Model("y ~ bs(age, df=4) + np.log(dose) + C(region, contr.sum)", rows, reference=2)
    separated = pr.Model("spared ~ age + I(1 * age) + region", rows)
    counted = pr.Model("ill ~ scale(age) * smoker", rows, weights="count", offset="shift")
    posterior = binary.posterior(draws=100, chains=2, seed=1)
    grouped = pr.Model("ill ~ age + (1 + smoker | clinic)", rows)
    return {
        "trials": pr.Model("y ~ age", rows, trials="tries").mle(),
        "ordinal": pr.Model("y ~ age + each_cut(smoker)", rows, ordinal=True).map(),
        "sets": pr.Model("ill ~ age + region", rows, sets="clinic").mle(),
        "survey": pr.Model("ill ~ age", rows, survey=pr.Survey("dose", psu="clinic")).mle(),
        "pooled": pr.pool([pr.Model("ill ~ age + dose", each).mle() for each in imputed(rows)]),
        "learned-sd": binary.map(pr.ScaledNormal(sd="learn")),
        "groups-mle": grouped.mle(),
        "groups-map-with-effects": grouped.map(),
        "groups-posterior-with-effects": grouped.posterior(draws=100, chains=2, seed=1),
        "mle": three.mle(),
        "mle-clustered": counted.mle(cluster="clinic"),
        "mle-separated": separated.mle(),
        "firth": separated.firth(),
        "map": three.map({"np.log(dose)": pr.Normal(0, 1)}),
        "map-arrays": pr.Model.from_arrays(rows[ARRAY_COLUMNS], rows.ill).map(),
        "posterior": posterior,
        "gradient-descent": binary.gradient_descent(prior=pr.ScaledNormal()),
        "one-vs-rest": pr.Model("y ~ poly(age, 2)", rows).one_vs_rest(),
        "comparison": pr.compare(binary.mle(), counted.mle(), posterior),
    }


def values(saved, name):
    """What needs no training rows. Numbers are text, because JSON has no infinity."""
    if isinstance(saved, pr.Comparison):
        return {f"{n} {key}": v for n in saved for key, v in values(saved[n], name).items()}
    table = saved.coefficients()
    numbers = {key: table[key] for key in ("estimate", "std_error", "lower", "upper")}
    options = {"groups": "average"} if name == "groups-mle" else {}
    numbers["p"] = saved.predict_proba(NEW_ROWS, **options).to_numpy().ravel()
    if name != "pooled":
        numbers["loglik"] = [saved.loglik]
    if name.startswith("groups"):
        numbers["sds"] = saved.group_sds()[["sd", "lower", "upper"]].to_numpy().ravel()
    labels = {"classes": saved.classes, "terms": saved.terms}
    return labels | {key: [repr(float(x)) for x in column] for key, column in numbers.items()}


def write(folder):
    folder.mkdir(exist_ok=True)
    expected = {}
    with warnings.catch_warnings(action="ignore", category=pr.ProbregWarning):
        for name, fit in fits(training_rows()).items():
            expected[name] = values(fit, name)
            options = {"group_effects": True} if name.endswith("with-effects") else {}
            fit.save(folder / f"{name}.probreg", **options)
    lines = [f" {json.dumps(name)}: {json.dumps(each)}" for name, each in expected.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else HERE / f"version-{VERSION}")
