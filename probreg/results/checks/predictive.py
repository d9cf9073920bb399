"""Outcomes simulated for the training rows, from draws of the posterior or of the prior."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.array_types import Array, dense
from probreg.backends.rows import add_up
from probreg.data.design import Design
from probreg.data.frames.source import DaskSource
from probreg.data.input_rows import InputRows
from probreg.data.schema import Observations
from probreg.data.units import Units
from probreg.errors import DataError, check_count
from probreg.inference.optimise.objective import WorkingPrior
from probreg.likelihood.fewer_rows import collapse_repeats
from probreg.likelihood.grouped.block import loading
from probreg.limits import check_memory
from probreg.predictors.parameters import Parameters
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.groups import ScalesPrior
from probreg.priors.spec import DEFAULT_SD
from probreg.results.checks.simulation import (
    ROWS_AT_ONCE,
    Generator,
    simulate_outcomes,
    simulate_totals,
)
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import EffectDraws, GroupEstimates
from probreg.results.quantities.effects import groups_of
from probreg.results.tables import label_index
from probreg.results.uncertainty import Draws, tails
from probreg.threads import in_shares, spans

_MOST_ROUNDS_OF_DRAWS = 1_000


def generator(seed: int | None) -> Generator:
    if seed is not None:
        check_count("seed", seed, least=0)
    return np.random.default_rng(seed)


def prior_draws(
    prior: GaussianPrior, on_scales: ScalesPrior | None, like: Estimates, rng: Generator
) -> Estimates:
    """Independent draws, as many as `like` has and in its coordinates."""
    draws = _coefficient_draws(prior, like, rng)
    if on_scales is None:
        return draws
    theta, scales, to_logits = draws.uncertainty.vectors, on_scales.scales, loading(like.parameters)
    roots, channels = on_scales.draw_roots(len(theta), rng), to_logits.shape[1]
    size = len(theta) * channels * sum(each.n_levels * len(each.terms) for each in scales.factors)
    check_memory(3 * size, "The prior's draws of the group effects", "Fit with fewer draws.")
    effects = tuple(
        (scales.transform @ roots)[:, None, terms, terms]
        @ rng.standard_normal((len(theta), factor.n_levels, len(factor.terms), channels))
        @ to_logits[:channels].T
        for factor, terms in zip(scales.factors, scales.terms, strict=True)
    )
    both = Draws(np.hstack([theta, roots[(..., *scales.positions)]]))
    return replace(draws, groups=GroupEstimates(scales, both, EffectDraws(effects)))


def _coefficient_draws(prior: GaussianPrior, like: Estimates, rng: Generator) -> Estimates:
    if like.schema.each_cut:
        raise DataError(
            "With each_cut(), the prior keeps the curves from crossing at any training row, and "
            "cannot be drawn from. Check the prior of the model without each_cut()."
        )
    working, (count, size) = WorkingPrior.of(prior, like.parameters), like.uncertainty.vectors.shape
    (span, root), kept = np.linalg.qr(dense(working.root)), []
    for _ in range(_MOST_ROUNDS_OF_DRAWS):
        theta = working.mean + linalg.solve_triangular(root, rng.standard_normal((size, count))).T
        kept.append(_in_order(theta, working, like.parameters) if like.schema.ordinal else theta)
        if sum(map(len, kept)) >= count:
            theta = np.concatenate(kept)[:count]
            if learned := prior.learned:
                # Each draw is stretched to an sd of its own, which moves all cutpoints alike.
                factors = learned.factors(DEFAULT_SD * np.abs(rng.standard_normal(count)))
                scores = working.root @ (theta - working.mean).T / factors.T
                theta = working.mean + linalg.solve_triangular(root, span.T @ scores).T
            return replace(like, uncertainty=Draws(theta))
    raise DataError(
        "The cutpoints' priors so seldom put them in order that they cannot be drawn from. Give "
        "all the same prior, or priors that follow their order."
    )


def _in_order(theta: Array, prior: WorkingPrior, parameters: Parameters) -> Array:
    """Sorting cutpoints restricts the prior to their order, if it treats them alike."""
    beta = parameters.to_data_units(theta)
    cutpoints = -beta[:, parameters.is_cutpoint]
    beta[:, parameters.is_cutpoint] = -np.sort(cutpoints)
    if np.allclose(prior.value(ordered := parameters.to_working(beta)), prior.value(theta)):
        return ordered
    return theta[(np.diff(cutpoints) > 0).all(axis=1)]


def share_table(
    draws: Estimates, design: Design, by: str | None, level: float, rng: Generator
) -> pd.DataFrame:
    """Each class's observed share, and its distribution over one simulated data set a draw."""
    limits, classes = tails(level), draws.schema.classes
    groups = [None] if by is None else groups_of(design, by)
    size = (len(draws.uncertainty.vectors) + 1) * len(groups) * len(classes)
    check_memory(3 * size, "This predictive check", "Use fewer groups.")
    counts = add_up(for_each_part(design, functools.partial(_counts, draws, by, groups), rng))
    nobs = counts[0].sum(axis=1, keepdims=True)
    observed, replicated = counts[0] / nobs, counts[1:] / nobs
    # Shares are discrete, so the limits are shares that occur.
    lower, upper = np.quantile(replicated, limits, axis=0, method="inverted_cdf")
    tail = np.minimum((replicated <= observed).mean(axis=0), (replicated >= observed).mean(axis=0))
    columns = {
        "nobs": nobs.repeat(len(classes)),
        "observed": observed,
        "replicated": replicated.mean(axis=0),
        "lower": lower,
        "upper": upper,
        "p_value": np.minimum(2 * tail, 1),
    }
    keys = {} if by is None else {"group": label_index(groups).repeat(len(classes))}
    keys["outcome"] = label_index(classes * len(groups))
    return pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})


def for_each_part(
    design: Design, work: Callable[[InputRows, Generator], Any], rng: Generator
) -> list[Any]:
    """`work` on each part of the fitted rows, with random numbers of its own."""
    source = design.fitted
    if not isinstance(source, DaskSource):
        return source.collect(lambda rows: work(rows, rng))
    import dask

    parts = source.delayed()
    task = dask.delayed(lambda part, own: None if part is None else work(part, own))
    results = dask.compute(*map(task, parts, rng.spawn(len(parts))))
    return [result for result in results if result is not None]


def _counts(
    draws: Estimates, by: str | None, groups: Sequence[Any], inputs: InputRows, rng: Generator
) -> Array:
    """(1 + draws, groups, K): the observed counts, and then the simulated ones."""
    schema = draws.schema
    rows = schema.observations(inputs)
    member = np.zeros(len(inputs), dtype=int)
    if by is not None:
        member = inputs.column(by, schema.encoder).positions_in(groups)
    counts = np.zeros(
        (1 + len(draws.uncertainty.vectors), len(groups), len(schema.classes)), dtype=np.int64
    )
    for position in range(len(groups)):
        own = rows if by is None else rows.take(np.flatnonzero(member == position))
        counts[0, position] = np.bincount(own.labels, own.weights, len(schema.classes))
        if len(own.labels) and not schema.sets:
            counts[1:, position] = _totals(draws, own if own.groups else collapse_repeats(own), rng)
    if schema.sets:
        # A set may lie in several groups, so all are simulated together.
        cases = _cases(draws, Units.of(schema, inputs), member, len(groups), rng)
        counts[1:] = np.stack([counts[0].sum(axis=1) - cases, cases], axis=-1)
    return counts


def _totals(draws: Estimates, rows: Observations, rng: Generator) -> Array:
    parts = spans(len(rows.labels), ROWS_AT_ONCE)
    return _summed(lambda span, own: simulate_totals(draws, rows.take(span), own), parts, rng)


def _cases(draws: Estimates, sets: Units, member: Array, groups: int, rng: Generator) -> Array:
    """(draws, groups): the simulated number of cases."""
    each = sets.each_copy()

    def of_span(span: slice, own: Generator) -> Array:
        in_group = 1.0 * (member[sets.members(each[span]), None] == np.arange(groups))
        return simulate_outcomes(draws, sets.take(each[span]), own) @ in_group

    return _summed(of_span, spans(len(each), ROWS_AT_ONCE // sets.sizes.max()), rng)


def _summed(work: Callable[[slice, Generator], Array], parts: list[slice], rng: Generator) -> Array:
    jobs = list(zip(parts, rng.spawn(len(parts)), strict=True))
    return add_up(in_shares(lambda share: add_up(work(*job) for job in share), jobs))
