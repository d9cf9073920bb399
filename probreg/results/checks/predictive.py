"""Outcomes simulated for the training rows, from draws of the posterior or of the prior."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.array_types import Array
from probreg.backends.matrices import dense
from probreg.backends.rows import add_up
from probreg.data.design import Design
from probreg.data.frames.source import DaskSource
from probreg.data.input_rows import InputRows
from probreg.data.schema import Observations
from probreg.errors import check_count
from probreg.inference.optimise.objective import WorkingPrior
from probreg.likelihood.block import Block
from probreg.likelihood.fewer_rows import collapse_repeats
from probreg.limits import check_memory
from probreg.priors.gaussian import GaussianPrior
from probreg.results.estimates import Estimates
from probreg.results.quantities.effects import groups_of
from probreg.results.quantities.probabilities import logit_batches
from probreg.results.tables import label_index
from probreg.results.uncertainty import Draws, tails
from probreg.threads import in_shares, spans

_ROWS_AT_ONCE = 1_000

Generator = np.random.Generator


def generator(seed: int | None) -> Generator:
    if seed is not None:
        check_count("seed", seed, least=0)
    return np.random.default_rng(seed)


def prior_draws(prior: GaussianPrior, like: Estimates, rng: Generator) -> Estimates:
    """Independent draws, as many as `like` has and in its coordinates."""
    working = WorkingPrior.of(prior, like.parameters)
    noise = rng.standard_normal(like.uncertainty.vectors.shape[::-1])
    deviations = linalg.solve_triangular(np.linalg.qr(dense(working.root), mode="r"), noise)
    return replace(like, uncertainty=Draws(working.mean + deviations.T))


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


def simulate_labels(draws: Estimates, rows: Observations, rng: Generator) -> Array:
    """(draws, rows): one outcome for each, as a position in the classes."""
    labels = np.empty((len(draws.uncertainty.vectors), len(rows.labels)), dtype=np.int16)
    for span in spans(len(rows.labels), _ROWS_AT_ONCE):
        for batch, p in _probabilities(draws, rows.take(span)):
            labels[batch, span] = _exceeded(p, rng).sum(axis=1)
    return labels


def _counts(
    draws: Estimates, by: str | None, groups: Sequence[Any], inputs: InputRows, rng: Generator
) -> Array:
    """(1 + draws, groups, K): the observed counts, and then the simulated ones."""
    schema = draws.schema
    rows = schema.observations(inputs)
    member = None if by is None else inputs.column(by, schema.encoder).positions_in(groups)
    counts = np.zeros(
        (1 + len(draws.uncertainty.vectors), len(groups), len(schema.classes)), dtype=np.int64
    )
    for position in range(len(groups)):
        own = rows if member is None else rows.take(np.flatnonzero(member == position))
        if len(own.labels):
            counts[0, position] = np.bincount(own.labels, own.weights, len(schema.classes))
            counts[1:, position] = _simulate_counts(draws, collapse_repeats(own), rng)
    return counts


def _simulate_counts(draws: Estimates, rows: Observations, rng: Generator) -> Array:
    def of_span(span: slice, own: Generator) -> Array:
        part = rows.take(span)
        return np.concatenate(
            [_tally(p, part.weights, own) for _, p in _probabilities(draws, part)]
        )

    parts = spans(len(rows.labels), _ROWS_AT_ONCE)
    jobs = list(zip(parts, rng.spawn(len(parts)), strict=True))
    return add_up(in_shares(lambda share: add_up(of_span(*job) for job in share), jobs))


def _probabilities(draws: Estimates, rows: Observations) -> Iterator[tuple[slice, Array]]:
    """(a batch of draws, K, rows) at a time."""
    block = Block.of(draws.parameters, rows)
    for batch, logits in logit_batches(block, draws.uncertainty.vectors):
        yield batch, block.family.probabilities(logits)


def _tally(p: Array, weights: Array | None, rng: Generator) -> Array:
    """(draws, K) simulated counts."""
    if weights is not None:
        return rng.multinomial(weights.astype(np.int64), np.moveaxis(p, 1, 2)).sum(axis=1)
    beyond = np.count_nonzero(_exceeded(p, rng), axis=2)
    return -np.diff(beyond, axis=1, prepend=p.shape[2], append=0)


def _exceeded(p: Array, rng: Generator) -> Array:
    """(draws, K - 1, rows): whether a simulated outcome comes after each class."""
    return rng.random((len(p), 1, p.shape[2])) >= p[:, :-1].cumsum(axis=1)
