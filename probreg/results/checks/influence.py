"""How far each unit pulls the fit: a row, a row of trials as given, or a set.

Deleting a unit with score s and information H moves the estimates by (I - H)⁻¹ s in one Newton
step (Pregibon 1981, Annals of Statistics 9:705). Here the parameters are whitened, so that I = 1.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.input_rows import InputRows
from probreg.data.learning import rows_to_fit
from probreg.data.units import Units, unit_edges, whole_units
from probreg.families import Family
from probreg.likelihood.block import Block
from probreg.likelihood.kernels import NEGLIGIBLE_LOGIT_CHANGE
from probreg.results.estimates import Estimates
from probreg.results.population import by_known_groups
from probreg.results.uncertainty import DeltaMethod

COLUMNS = ["leverage", "cooks_distance", "deviance_residual", "pearson_residual"]
_NUMBERS_AT_ONCE = 2_000_000
# A unit is influential if it moves the estimates by a standard error and is an outlier among so
# many rows, or if it moves them so far that it must be deciding a coefficient alone.
_LEAST_SHIFT, _LARGEST_P_VALUE, _OVERWHELMING_SHIFT = 1, 0.01, 30

# The covariance is that of the optimiser's last point, a negligible step from the estimates.
_LEVERAGE_ERROR = 2 * NEGLIGIBLE_LOGIT_CHANGE


class Influence(NamedTuple):
    """For each fitted row, with its unit's values where it is part of one.

    `shift` is the most that deleting the unit moves any sum of coefficients, in standard errors.
    `surprise` is the fall in the deviance (Williams 1987, Applied Statistics 36:181).
    """

    leverage: Array
    cooks_distance: Array
    deviance_residual: Array
    pearson_residual: Array
    shift: Array
    surprise: Array


def influence_frame(estimates: Estimates, weight_scale: float, inputs: InputRows) -> pd.DataFrame:
    """NaN for a row that was not fitted. The covariance must be the inverse of the information."""
    values = np.full((len(inputs), len(COLUMNS)), np.nan)
    if (fitted := rows_to_fit(replace(inputs, positions=None))) is not None:
        where = slice(None) if fitted.positions is None else fitted.positions
        values[where] = np.transpose(_influence(estimates, weight_scale, fitted)[: len(COLUMNS)])
    return pd.DataFrame(values, inputs.index, COLUMNS)


def weight_scale(design: Design) -> float:
    """From sampling weights as given to those that were fitted."""
    if not design.schema.sampling_weights:
        return 1.0
    given = design.inputs.map(rows_to_fit).collect(lambda rows: rows.weights.sum())
    return sum(design.fitted.collect(lambda rows: rows.weights.sum())) / sum(given)


def count_influential(estimates: Estimates, design: Design, dispersion: float) -> int:
    """`dispersion` is the variance to expect, as a multiple of the model's."""
    return sum(design.fitted.collect(functools.partial(_count_influential, estimates, dispersion)))


def _count_influential(estimates: Estimates, dispersion: float, inputs: InputRows) -> int:
    found, schema = _influence(estimates, 1.0, inputs), estimates.schema
    rows = schema.n_rows if schema.trials else schema.nobs
    shift, surprise = found.shift / dispersion**0.5, found.surprise / dispersion
    is_outlier = surprise > special.chdtri(schema.shape[0], _LARGEST_P_VALUE / rows)
    flagged = (is_outlier & (shift > _LEAST_SHIFT)) | (shift > _OVERWHELMING_SHIFT)
    return int(np.logical_or.reduceat(flagged, unit_edges(inputs)[:-1]).sum())


def _influence(estimates: Estimates, scale: float, inputs: InputRows) -> Influence:
    schema, edges = estimates.schema, unit_edges(inputs)
    logits = schema.shape[0]
    numbers = schema.size * (schema.size if schema.sets else logits) + 8 * logits**2
    own = estimates
    if estimates.groups is not None:
        ((own, _),) = by_known_groups(_given_the_scales(estimates), inputs, 1.0)
    parts = []
    for span in whole_units(edges, max(64, _NUMBERS_AT_ONCE // numbers)):
        rows = inputs.take(slice(edges[:-1][span][0], edges[1:][span][-1]))
        units = Units.of(own.schema, rows)
        # A count stands for separate observations, but a sampling weight goes with its unit.
        weights = units.copies * scale if schema.sampling_weights else np.ones(len(units))
        extended, block = own.for_fitted_rows(units.rows)
        point: Any = extended.uncertainty
        compute = _of_sets if schema.sets else _of_rows
        parts.append(compute(estimates, point, block, units, weights))
    return Influence(*map(np.concatenate, zip(*parts, strict=True)))


def _given_the_scales(estimates: Estimates) -> Estimates:
    """The groups' sds are held as they are, as in lme4's hatvalues."""
    groups: Any = estimates.groups
    point, last = groups.uncertainty, slice(-groups.scales.size, None)
    across = point.covariance[:, last]
    covariance = point.covariance - across @ linalg.pinvh(across[last]) @ across.T
    covariance[last] = covariance[:, last] = 0
    held = replace(groups, uncertainty=replace(point, covariance=covariance))
    return replace(estimates, groups=held)


def _of_rows(
    estimates: Estimates, point: DeltaMethod, block: Block, units: Units, weights: Array
) -> Influence:
    """A unit has few logits, so the step is solved for in those and not in the parameters."""
    count, root = estimates.schema.shape[0], point.deviations
    family = estimates.parameters.family.precise()
    y = family.encode(block.labels, count + 1).astype(float)
    rows = family(block.logits(point.theta)[:count], y)
    rates = block.predictor.logits(block.z, root)[:, :count, units.edges[:-1]].T
    score, (j, k, values) = units.total(rows.score()).T, rows.curvature()
    curvature = np.zeros((len(units), count, count))
    curvature[:, j, k] = curvature[:, k, j] = (units.total(values) * weights).T
    hat = curvature @ (rates @ rates.mT)
    step = np.einsum("nl,nld->nd", _solve_without(hat, score * weights[:, None]), rates)
    deviance, pearson = _discrepancies(rows, units)
    sign = np.where(score.sum(axis=1) < 0, -1, 1)
    # With groups, the step also moves their effects, which Cook's distance leaves out.
    axes = linalg.orth(root[:, : estimates.parameters.size], 1e-12) if estimates.groups else None
    moved = step if axes is None else step @ axes
    squared = (moved**2).sum(axis=1)
    by_unit = (
        np.einsum("nll->n", hat),
        squared / max(1, moved.shape[1]),
        sign * np.sqrt(deviance),
        sign * np.sqrt(pearson),
        np.sqrt(squared),
        deviance + np.einsum("nl,nld,nd->n", score, rates, step),
    )
    return Influence(*(each.repeat(units.sizes) for each in by_unit))


def _discrepancies(rows: Family, units: Units) -> tuple[Array, Array]:
    """Each unit's terms of the deviance and of Pearson's χ², from the classes that it has."""
    counts = 1.0 if units.rows.weights is None else units.rows.weights
    trials, log_p = units.trials(), rows.log_prob()
    log_ratio = np.log(counts / trials.repeat(units.sizes)) - log_p
    with np.errstate(over="ignore"):
        pearson = units.total(np.expm1(log_ratio))
    return np.maximum(2 * units.total(log_ratio), 0), np.maximum(pearson, 0)


def _of_sets(
    estimates: Estimates, point: DeltaMethod, block: Block, units: Units, weights: Array
) -> Influence:
    """A row's residuals are from its chance of being a case, given its set's number of cases."""
    root, starts, sets = point.deviations, units.edges[:-1], block.family.sets
    assert sets is not None
    residual = block.distribution(point.theta).score()[0]
    rates, p = block.predictor.logits(block.z, root)[:, 0].T, block.y[0] - residual
    centred = rates - np.add.reduceat(p[:, None] * rates, starts).repeat(units.sizes, axis=0)
    hat = np.add.reduceat(np.einsum("n,nd,ne->nde", p, centred, centred), starts)
    for several in np.flatnonzero(sets.cases > 1):
        one = block.take(slice(*units.edges[several : several + 2]))
        hat[several] = root @ one.information(one.distribution(point.theta)) @ root.T
    hat *= weights[:, None, None]
    score = np.add.reduceat(residual[:, None] * rates, starts)
    step = _solve_without(hat, score * weights[:, None])
    squared, missed = (step**2).sum(axis=1).repeat(units.sizes), np.minimum(np.abs(residual), 1)
    with np.errstate(divide="ignore"):
        deviance, pearson = -2 * np.log1p(-missed), missed / (1 - missed)
    return Influence(
        np.einsum("ndd->n", hat).repeat(units.sizes),
        squared / max(1, len(root)),
        np.sign(residual) * np.sqrt(deviance),
        np.sign(residual) * np.sqrt(pearson),
        np.sqrt(squared),
        deviance + (score * step).sum(axis=1).repeat(units.sizes),
    )


def _solve_without(hat: Array, score: Array) -> Array:
    """(1 - hat)⁻¹ score. NaN for a unit without which some coefficient has no estimate."""
    identity = np.eye(hat.shape[-1])
    rest, is_alone = identity - hat, np.zeros(len(hat), dtype=bool)
    # No eigenvalue is negative, so none can reach 1 unless their sum does.
    high = np.einsum("nll->n", hat) > 1 - _LEVERAGE_ERROR
    is_alone[high] = np.linalg.eigvals(rest[high]).real.min(axis=1, initial=1) < _LEVERAGE_ERROR
    rest[is_alone] = identity
    solved = score / rest[:, 0] if len(identity) == 1 else np.linalg.solve(rest, score[..., None])
    return np.where(is_alone[:, None], np.nan, solved.reshape(score.shape))
