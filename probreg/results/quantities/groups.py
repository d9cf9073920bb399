"""The groups' sds and correlations, and each group's own effects."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.inference.sampling.grouped.variables import reported
from probreg.predictors.group_scales import GroupScales
from probreg.predictors.parameters import HIGHER
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import GroupEstimates
from probreg.results.tables import label_index
from probreg.results.uncertainty import Linearised, Scale


class SdsAndCorrelations(NamedTuple):
    """In the data's units, as `GroupScales.reported` orders them."""

    scales: GroupScales

    def values(self, vectors: Array) -> Array:
        return reported(self.scales, vectors[:, -self.scales.size :]).T

    def linearised(self, vector: Array) -> Linearised:
        """As log sds and atanh correlations."""
        value, jacobian = self.scales.reported(vector[-self.scales.size :])
        is_sd = np.arange(len(value)) < self.scales.n_terms
        scale = Scale(
            lambda x: np.where(is_sd, np.exp(x), np.tanh(x)),
            lambda x: np.where(is_sd, np.exp(x), 1 - np.tanh(x) ** 2),
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            unbounded = np.where(is_sd, np.log(value), np.arctanh(value))
            jacobian = jacobian / scale.inverse_slope(unbounded)[:, None]
        return Linearised(unbounded, lambda d: d[:, -self.scales.size :] @ jacobian.T, scale)


def scale_summary(estimates: Estimates, groups: GroupEstimates, level: float) -> Array:
    """(3, sds and correlations): a point, which for draws is the median, and its limits."""
    summary = estimates.summarise(SdsAndCorrelations(groups.scales), level, by=groups.uncertainty)
    return np.array(
        [summary.get("median", summary["estimate"]), summary["lower"], summary["upper"]]
    )


def sd_table(scales: GroupScales, summary: Array) -> pd.DataFrame:
    values = pd.DataFrame(summary[:, : scales.n_terms].T, columns=["sd", "lower", "upper"])
    return pd.DataFrame(scales.names, columns=["group", "term"]).join(values)


def correlation_table(scales: GroupScales, summary: Array) -> pd.DataFrame:
    names = [(*scales.names[first], scales.names[second][1]) for first, second in scales.pairs.T]
    values = pd.DataFrame(summary[:, scales.n_terms :].T, columns=["correlation", "lower", "upper"])
    return pd.DataFrame(names, columns=["group", "first", "second"]).join(values)


def group_effect_table(estimates: Estimates, level: float) -> pd.DataFrame:
    groups, schema, parts = estimates.groups, estimates.schema, []
    assert groups is not None and groups.effects is not None
    # An ordered outcome's logits share one effect.
    outcomes = (HIGHER,) if schema.ordinal else schema.classes[1:]
    for grouping, terms in zip(schema.groups, groups.scales.terms, strict=True):
        summaries = [
            estimates.summarise(groups.effects.of_term(term), level, by=groups.uncertainty)
            for term in range(terms.start, terms.stop)
        ]
        keys = [
            label_index(each) for each in (grouping.levels or (), outcomes, grouping.factor.terms)
        ]
        table = pd.MultiIndex.from_product(keys, names=["level", "outcome", "term"]).to_frame(False)
        for name in ("estimate", "std_error", "lower", "upper"):
            table[name] = np.array([each[name][: len(outcomes)] for each in summaries]).T.ravel()
        table.insert(0, "group", grouping.factor.name)
        parts.append(table)
    return pd.concat(parts, ignore_index=True)
