"""Likelihood-ratio tests that an ordered outcome's cuts share a term's slopes."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.data.design import Design
from probreg.errors import listing, warn
from probreg.inference.mle import MaximumLikelihood, maximum_likelihood
from probreg.inference.ordered import curves_cross
from probreg.inference.variance.term_tests import TermTest
from probreg.likelihood.likelihood import Likelihood


class Refit(NamedTuple):
    loglik: float
    rank: int
    curves_cross: bool


def plain_refit(design: Design) -> Refit:
    likelihood = Likelihood.of(design)
    mle = maximum_likelihood(likelihood)
    return Refit(mle.loglik, mle.rank, curves_cross(likelihood, mle.theta, mle.separation))


def proportional_odds_tests(
    design: Design, mle: MaximumLikelihood, fit: Callable[[Design], Refit]
) -> list[TermTest]:
    tests, caution = tests_and_caution(design, mle, fit)
    if caution:
        warn(caution)
    return tests


def tests_and_caution(
    design: Design, mle: MaximumLikelihood | Refit, fit: Callable[[Design], Refit]
) -> tuple[list[TermTest], str]:
    """An interaction is freed with the terms that it contains, so that baselines do not matter."""
    terms, free = design.schema.encoder.terms, set(design.schema.each_cut)
    tests, crossed = [], []
    for term in terms:
        if term.name in free:
            each_cut = free - {other.name for other in terms if other.factors >= term.factors}
        else:
            each_cut = free | {other.name for other in terms if other.factors <= term.factors}
        changed = copy.copy(design)
        changed.schema = replace(design.schema, each_cut=tuple(each_cut))
        refit = fit(changed)
        df = abs(refit.rank - mle.rank)
        statistic = 2 * abs(refit.loglik - mle.loglik) if df else np.nan
        if refit.rank > mle.rank and refit.curves_cross:
            crossed.append(term.name)
        tests.append(TermTest(term.name, df, statistic, special.chdtrc(df, statistic)))
    caution = (
        f"With a slope at each cut for {listing(crossed)}, the curves cross at some training "
        "rows, so that p-value may be far too small. The cause is often a level with no rows "
        "in some class: merge levels or classes."
    )
    return tests, caution if crossed else ""
