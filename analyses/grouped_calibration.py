"""Simulation-based calibration (Talts et al. 2018) of posterior() with group-level effects.

Draw every parameter from the prior and outcomes from the model, then rank the true values among
the posterior's draws. A right sampler gives uniform ranks. Each scenario ranks the coefficients,
the sds, any correlation, one level's effects and the log-likelihood.

Run: python analyses/grouped_calibration.py [data sets]
"""

import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import probreg as pr

TABLE = Path(__file__).resolve().parents[1] / "docs" / "tables" / "grouped_calibration.md"
DRAWS, THINNING, RANKS, BINS = 200, 8, 100, 5
# The prior of an intercept that has a slope applies at x's mean, and tables report at x = 0.
FROM_THE_MEAN = np.array([[1, -0.5], [0, 1]])


class Scenario(NamedTuple):
    """`levels` has a count for each factor. The first factor has `terms` correlated terms."""

    name: str
    rows: int
    levels: tuple[int, ...]
    prior_sd: float
    terms: int = 1


SCENARIOS = [
    Scenario("Few groups", 90, (3,), 2.5),
    Scenario("Tiny groups", 80, (40,), 1.5),
    Scenario("An sd near 0", 200, (20,), 0.2),
    Scenario("A large sd", 150, (30,), 6.0),
    Scenario("Correlated slopes", 200, (12,), 1.5, terms=2),
    Scenario("Crossed factors", 140, (20, 7), 1.5),
]


def from_the_prior(scenario, rng):
    """The parameters, under the names and in the shapes of one draw of `idata`."""
    truth = {"beta": rng.standard_normal((1, 2)), "group_sd": []}
    for f, levels in enumerate(scenario.levels):
        terms = scenario.terms if f == 0 else 1
        root = np.diag(np.abs(rng.normal(0, scenario.prior_sd, terms)))
        if terms == 2:
            # For two terms, LKJ(2) is a Beta(2, 2) stretched to (-1, 1).
            correlation = 2 * rng.beta(2, 2) - 1
            root = FROM_THE_MEAN @ root @ np.linalg.cholesky([[1, correlation], [correlation, 1]])
            truth["group_correlation"] = [root[0] @ root[1] / np.linalg.norm(root, axis=1).prod()]
        truth["group_sd"].extend(np.linalg.norm(root, axis=1))
        truth[f"effect_g{f}"] = root @ rng.standard_normal((levels, terms, 1))
    return {name: np.array(values)[None] for name, values in truth.items()}


def logits(draws, frame):
    x = np.column_stack([np.ones(len(frame)), frame.x])
    total = draws["beta"][:, 0] @ x.T
    for name in frame.filter(regex="^g"):
        effects = draws[f"effect_{name}"][..., 0][:, frame[name]]
        total = total + (effects * x[:, : effects.shape[-1]]).sum(axis=-1)
    return total


def quantities(draws, frame):
    each = logits(draws, frame)
    loglik = (frame.y.to_numpy() * each - np.logaddexp(0, each)).sum(axis=1)
    scales = [draws[name] for name in ("group_sd", "group_correlation") if name in draws]
    return np.column_stack([draws["beta"][:, 0], *scales, draws["effect_g0"][:, 0, :, 0], loglik])


def ranks_of_one(scenario, rng):
    """None if the outcome has one class, a choice by the data that leaves the ranks uniform."""
    each, truth = np.arange(scenario.rows), from_the_prior(scenario, rng)
    codes = {f"g{f}": each % count for f, count in enumerate(scenario.levels)}
    frame = pd.DataFrame(codes).assign(x=rng.permutation(each % 2))
    frame["y"] = 1 * (rng.logistic(size=scenario.rows) < logits(truth, frame)[0])
    if frame.y.nunique() < 2:
        return None
    formula = f"y ~ x + (1{' + x' * (scenario.terms - 1)} | g0)" + " + (1 | g1)" * (len(codes) - 1)
    prior = dict.fromkeys(["Intercept", "x"], pr.Normal(0, 1))
    prior |= dict.fromkeys(codes, pr.HalfNormal(scenario.prior_sd))
    fit = pr.Model(formula, frame).posterior(prior, draws=DRAWS, seed=int(rng.integers(2**32)))
    draws = {
        name: np.concatenate(fit.idata.posterior[name].values[:, ::THINNING])[: RANKS - 1]
        for name in truth
    }
    return (quantities(draws, frame) < quantities(truth, frame)).sum(axis=0)


def main(data_sets=80):
    # The runs are short on purpose.
    warnings.simplefilter("ignore", pr.ConvergenceWarning)
    lines = [
        "| Scenario | Rows | Groups | Data sets | In the 90% interval | Ranked | Smallest p |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for seed, scenario in enumerate(SCENARIOS):
        rng = np.random.default_rng(seed)
        ranks = (ranks_of_one(scenario, rng) for _ in range(data_sets))
        ranks = np.array([each for each in ranks if each is not None])
        counts = [np.bincount(each * BINS // RANKS, minlength=BINS) for each in ranks.T]
        inside = ((ranks >= 0.05 * RANKS) & (ranks < 0.95 * RANKS)).mean()
        lines.append(
            f"| {scenario.name} | {scenario.rows} | {' × '.join(map(str, scenario.levels))} "
            f"| {len(ranks)} | {inside:.1%} | {len(counts)} "
            f"| {stats.chisquare(counts, axis=1).pvalue.min():.3f} |"
        )
        print(lines[-1], flush=True)
    note = f"Each p is from a χ² test that one quantity's ranks are uniform over {BINS} bins."
    TABLE.write_text("\n".join([*lines, "", note, ""]), encoding="utf-8")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
