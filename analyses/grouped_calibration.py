"""Simulation-based calibration (Talts et al. 2018) of the sampler for group-level effects.

Draw every parameter from the prior and outcomes from the model, then rank the true values among
the posterior's draws. A right sampler gives uniform ranks. Each scenario ranks the coefficients,
the sds, any correlation, one level's effects and the log-likelihood.

Run: python analyses/grouped_calibration.py [data sets]
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import probreg as pr
from probreg.data.design import Design
from probreg.data.options import Options
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.grouped.run import sample_grouped
from probreg.likelihood.likelihood import Likelihood
from probreg.predictors.group_scales import GroupScales
from probreg.priors.groups import HalfNormal, ScalesPrior
from probreg.priors.resolve import resolve_prior

TERMS = ("Intercept", "x")
DRAWS, THINNING, RANKS, BINS = 150, 6, 100, 10


class Scenario(NamedTuple):
    """`levels` has a count for each factor. The first factor has `terms` correlated terms."""

    name: str
    rows: int
    levels: tuple[int, ...]
    prior_sd: float
    terms: int = 1


SCENARIOS = [
    Scenario("few groups", 90, (3,), 2.5),
    Scenario("tiny groups", 80, (40,), 1.5),
    Scenario("sd near 0", 200, (20,), 0.2),
    Scenario("large sd", 150, (30,), 6.0),
    Scenario("correlated slopes", 200, (12,), 1.5, terms=2),
    Scenario("crossed", 140, (20, 7), 1.5),
]


def log_likelihood(y, logits):
    return (y * logits - np.logaddexp(0, logits)).sum(axis=-1)


def ranks_of_one(scenario, rng):
    """None if the outcome has one class, a choice by the data that leaves the ranks uniform."""
    x = np.column_stack([np.ones(scenario.rows), rng.normal(0.5, 1, scenario.rows)])
    codes = {f"g{f}": np.arange(scenario.rows) % count for f, count in enumerate(scenario.levels)}
    frame = pd.DataFrame(codes).assign(x=x[:, 1])
    formula = f"y ~ x + (1{' + x' * (scenario.terms - 1)} | g0)" + " + (1 | g1)" * (len(codes) - 1)

    def design_for(y):
        return Design.from_formula(formula, frame.assign(y=y), Options(), {})

    # The prior depends on the predictors alone, so any outcome will do for finding it.
    layout = design_for(np.arange(scenario.rows) % 2)
    factors = [each.factor for each in layout.schema.groups]
    groups = layout.observations.parts[0].groups
    scales = GroupScales.of(factors, groups, None)
    prior = ScalesPrior.of(scales, {f.name: HalfNormal(scenario.prior_sd) for f in factors})

    # For two terms, LKJ(2) is a Beta(2, 2) stretched to (-1, 1).
    correlations = 2 * rng.beta(2, 2, scenario.terms - 1) - 1
    entries = scales.entries(
        np.append(np.log(np.abs(rng.normal(0, prior.sds))), np.arctanh(correlations))
    )
    root, beta = scales.transform @ scales.root(entries), rng.standard_normal(2)
    effects = [
        rng.standard_normal((factor.n_levels, len(factor.terms))) @ root[terms, terms].T
        for factor, terms in zip(factors, scales.terms, strict=True)
    ]

    def logits(beta, effects):
        pairs = zip(effects, groups, strict=True)
        return beta @ x.T + sum((each[..., g.codes, :] * g.x).sum(axis=-1) for each, g in pairs)

    def quantities(beta, reported, effects):
        loglik = log_likelihood(y, logits(beta, effects))[..., None]
        return np.concatenate([beta, reported, effects[0][..., 0, :], loglik], axis=-1)

    y = 1 * (rng.logistic(size=scenario.rows) < logits(beta, effects))
    if len(set(y)) < 2:
        return None
    design = design_for(y)
    stated = resolve_prior(dict.fromkeys(TERMS, pr.Normal(0, 1)), design)
    target = LogPosterior.of(Likelihood.of(design), stated)
    run, found = sample_grouped(target, design, prior, draws=DRAWS, seed=rng)
    betas = target.likelihood.parameters.to_data_units(run.theta)
    draws = quantities(betas, found.reported, [each[..., 0] for each in found.effects])
    draws = np.concatenate(draws[:, ::THINNING])[: RANKS - 1]
    return (draws < quantities(beta, scales.reported(entries)[0], effects)).sum(axis=0)


def main(data_sets=500):
    # The runs are short on purpose.
    warnings.simplefilter("ignore", pr.ConvergenceWarning)
    table = []
    for seed, scenario in enumerate(SCENARIOS):
        rng = np.random.default_rng(seed)
        ranks = (ranks_of_one(scenario, rng) for _ in range(data_sets))
        ranks = np.array([each for each in ranks if each is not None])
        counts = [np.bincount(each * BINS // RANKS, minlength=BINS) for each in ranks.T]
        table.append(
            {
                "scenario": scenario.name,
                "data sets": len(ranks),
                "90% coverage": ((ranks >= 0.05 * RANKS) & (ranks < 0.95 * RANKS)).mean(),
                "quantities": len(counts),
                "smallest p": stats.chisquare(counts, axis=1).pvalue.min(),
            }
        )
    print(pd.DataFrame(table).round(3).to_string(index=False))
    print(f"Each p is a chi-squared test that one quantity's ranks are uniform over {BINS} bins.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
