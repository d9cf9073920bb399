"""Coverage of 95% intervals in stratified cluster samples from a known population.

Run: python analyses/survey_coverage.py [samples]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import probreg as pr

TABLE = Path(__file__).resolve().parents[1] / "docs" / "tables" / "survey_coverage.md"
FORMULA = "y ~ x + exposed"
STRATA, PSUS, PEOPLE, SAMPLED = 60, 100, 30, 3
QUANTITIES = [
    "Intercept",
    "Slope of x",
    "Log odds ratio of exposed",
    "Risk if unexposed",
    "Risk if exposed",
    "Risk difference",
]


def population(rng):
    """People in a PSU are alike in x, in exposure and in risk, and strata differ in risk."""
    unit = np.arange(STRATA * PSUS).repeat(PEOPLE)
    stratum, (in_x, in_exposure, in_risk) = unit // PSUS, rng.normal(size=(3, STRATA * PSUS))
    x = in_x[unit] + rng.normal(0, 0.7, len(unit))
    exposed = rng.random(len(unit)) < special.expit(1.5 * in_exposure[unit])
    logit = -1 + x + 0.6 * exposed + 0.5 * in_risk[unit] + np.linspace(-0.5, 0.5, STRATA)[stratum]
    y = rng.random(len(unit)) < special.expit(logit)
    return pd.DataFrame(
        {"y": 1 * y, "x": x, "exposed": 1 * exposed, "stratum": stratum, "psu": unit}
    )


def draw(people, rng):
    """A few PSUs from each stratum, and in them a larger share of the people in riskier strata."""
    first = PSUS * np.arange(STRATA)[:, None]
    psus = first + rng.permuted(np.tile(np.arange(PSUS), (STRATA, 1)), axis=1)[:, :SAMPLED]
    rows = people.iloc[(PEOPLE * psus[..., None] + np.arange(PEOPLE)).ravel()]
    share = np.linspace(0.3, 0.9, STRATA)[rows.stratum]
    return rows.assign(w=PSUS / SAMPLED / share, psus=PSUS)[rng.random(len(rows)) < share]


def jackknifed(rows):
    """A Survey whose replicates each leave out one PSU."""
    psus = rows.psu.unique()
    is_beside = rows.stratum.to_numpy()[:, None] == psus // PSUS
    factors = np.where(is_beside, SAMPLED / (SAMPLED - 1), 1) * (
        rows.psu.to_numpy()[:, None] != psus
    )
    scale = (1 - SAMPLED / PSUS) * (SAMPLED - 1) / SAMPLED
    return pr.Survey("w", replicates=rows.w.to_numpy()[:, None] * factors, scale=scale)


def answers(rows, **options):
    """The estimate and the limits of each quantity."""
    fit = pr.Model(FORMULA, rows, **options).mle()
    risks = fit.risks("exposed").rename(columns={"probability": "estimate"})
    tables = fit.coefficients(), risks, fit.effects("exposed")
    return np.vstack([table[["estimate", "lower", "upper"]] for table in tables]).T


def main(count=500):
    rng = np.random.default_rng(0)
    people = population(rng)
    truth = answers(people)[0]
    methods = {
        "Strata and PSUs": lambda rows: {"survey": pr.Survey("w", "stratum", "psu", "psus")},
        "Jackknife weights": lambda rows: {"survey": jackknifed(rows)},
        "Weights alone": lambda rows: {"sampling_weights": "w"},
        "No design": lambda rows: {},
    }
    covered = np.zeros((len(methods), len(truth)))
    for _ in range(count):
        rows = draw(people, rng)
        for hits, options in zip(covered, methods.values(), strict=True):
            _, lower, upper = answers(rows, **options(rows))
            hits += (lower <= truth) & (truth <= upper)
    lines = [f"| Quantity | {' | '.join(methods)} |", "|---|" + "--:|" * len(methods)]
    for name, shares in zip(QUANTITIES, covered.T / count, strict=True):
        lines.append(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")
    margin = 1.96 * np.sqrt(0.95 * 0.05 / count)
    lines += [
        "",
        f"{count:,} samples. By chance alone, true 95% coverage shows as 95% ± {margin:.1%}.",
    ]
    print(*lines, sep="\n")
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
