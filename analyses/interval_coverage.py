"""How often each kind of 95% interval covers the true log odds ratio, and how wide it is.

The outcome depends on an exposure that a fifth of the rows have, with a log odds ratio of 1.5,
and on two normal covariates. Small samples are often separated. The priors are the defaults.

Run: python analyses/interval_coverage.py [data sets] [data sets for the posterior]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import probreg as pr

TABLE = Path(__file__).resolve().parents[1] / "docs" / "tables" / "coverage.md"
SIZES = (25, 50, 100, 500)
TRUTH = 1.5


def simulate(rows, rng):
    """Drawn again in the rare event that the outcome is constant, when there is nothing to fit."""
    exposed, (a, b) = np.arange(rows) < rows // 5, rng.normal(size=(2, rows))
    y = rng.random(rows) < pr.sigmoid(-0.5 + TRUTH * exposed + 0.8 * a - 0.4 * b)
    frame = pd.DataFrame({"y": y, "exposed": exposed * 1, "a": a, "b": b})
    return frame if 0 < y.sum() < rows else simulate(rows, rng)


def intervals(frame, seed, with_posterior):
    model = pr.Model("y ~ exposed + a + b", frame)
    mle = model.mle()
    tables = {
        "Wald": mle.coefficients(),
        "Profile": mle.coefficients(interval="profile"),
        "Firth": model.firth().coefficients(),
        "Laplace": model.map().coefficients(),
    }
    if with_posterior:
        tables["Posterior"] = model.posterior(draws=500, seed=seed, progress=False).coefficients()
    for name, table in tables.items():
        row = table[table.term == "exposed"].iloc[0]
        yield {"interval": name, "lower": row.lower, "upper": row.upper}


def table_row(rows, name, limits):
    covers = (limits.lower <= TRUTH) & (limits.upper >= TRUTH)
    widths = (limits.upper - limits.lower).fillna(np.inf).to_numpy()
    medians = np.median(np.random.default_rng(0).choice(widths, (500, len(widths))), axis=1)
    return (
        f"| {rows} | {name} | {100 * covers.mean():.1f} ± {100 * covers.sem():.1f} "
        f"| {np.median(widths):.2f} ± {medians.std():.2f} | {100 * np.isinf(widths).mean():.1f} |"
    )


def main(data_sets=1000, for_posterior=300):
    warnings.simplefilter("ignore", pr.SeparationWarning)
    lines = [
        "| Rows | Interval | Coverage, % | Median width | Unbounded or absent, % |",
        "|--:|---|--:|--:|--:|",
    ]
    for rows in SIZES:
        rng = np.random.default_rng(rows)
        limits = pd.DataFrame(
            interval
            for seed in range(data_sets)
            for interval in intervals(simulate(rows, rng), seed, seed < for_posterior)
        )
        lines += [table_row(rows, *each) for each in limits.groupby("interval", sort=False)]
        print(*lines[-5:], sep="\n", flush=True)
    lines += [
        "",
        f"95% intervals for a log odds ratio of {TRUTH}, of an exposure that a fifth of the rows "
        f"have, beside two covariates. There are {data_sets:,} data sets of each size, and the "
        f"posterior uses the first {for_posterior:,}. ± is a Monte Carlo standard error. An "
        "infinite estimate has no Wald interval, which counts as a miss.",
    ]
    TABLE.parent.mkdir(parents=True, exist_ok=True)
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
