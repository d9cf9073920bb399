"""Likelihood-ratio tests that a term does not vary between groups.

A variance of 0 is on the boundary. With df variances and covariances removed, the statistic is an
equal mixture of χ²(df - 1) and χ²(df) if one of them is a variance (Stram and Lee 1994). With more
variances, as for a factor, that mixture is an upper bound (Kodde and Palm 1986).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from probreg.data.schema import Schema
from probreg.inference.marginal.fit import MarginalFit, loglik_without
from probreg.inference.variance.term_tests import Columns, TermTest

# The fits' log-likelihoods are no more exact than this.
_NO_GAIN = 1e-6


def scale_tests(fit: MarginalFit) -> Iterator[TermTest]:
    """Type II: a group intercept, say, is tested in the model without that factor's slopes."""
    scales = fit.likelihood.scales
    logliks: dict[Columns, float] = {(): fit.loglik}
    for name, before, after in _comparisons(fit.likelihood.parameters.schema):
        logliks |= {each: loglik_without(fit, each) for each in {before, after} - set(logliks)}
        df = int(scales.entries_of(after).sum() - scales.entries_of(before).sum())
        statistic = 2 * (logliks[before] - logliks[after])
        if statistic < _NO_GAIN:
            yield TermTest(name, df, 0.0, 1.0)
        else:
            yield TermTest(name, df, statistic, special.chdtrc([df - 1, df], statistic).mean())


def reference_distribution(df: int) -> str:
    return f"likelihood ratio, equal mixture of chi-square {df - 1} and {df}"


def _comparisons(schema: Schema) -> Iterator[tuple[str, Columns, Columns]]:
    """Each group term's name, and the stacked terms that its two models lack."""
    encoder: Any = schema.encoder
    first = 0
    for grouping in schema.groups:
        owners = [each for each in grouping.products for _ in range(encoder.width(each))]
        sources: dict[str, set[str]] = {}
        for each in owners:
            sources.setdefault(each.term, set()).update(source for source, _ in each.factors)
        for term, own in sources.items():
            before = first + np.flatnonzero([sources[each.term] > own for each in owners])
            after = first + np.flatnonzero([sources[each.term] >= own for each in owners])
            name = f"({term if own else 1} | {grouping.factor.name})"
            yield name, tuple(before.tolist()), tuple(after.tolist())
        first += len(owners)
