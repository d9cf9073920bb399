"""Sandwich covariances: the inverse information on each side of the scores' own spread."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array
from probreg.backends.rows import MemoryRows, add_up
from probreg.data.design import Design
from probreg.data.frames.column import Column, row_label
from probreg.data.frames.levels import Tally, check_groups
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema
from probreg.data.units import unit_edges, whole_units
from probreg.errors import DataError
from probreg.families.family import Curvature
from probreg.inference.mle import MaximumLikelihood
from probreg.likelihood.block import Block, make_blocks
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import check_memory
from probreg.predictors.parameters import Parameters
from probreg.threads import in_shares, thread_map

_NUMBERS_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class RowScores:
    """Scores of the rows as they were given.

    `encoded` has the fitted rows and the likelihood's blocks, if those hold them one for one.
    """

    parameters: Parameters
    mle: MaximumLikelihood
    encoded: tuple[InputRows, Sequence[Block]] | None = None

    @classmethod
    def of(cls, design: Design, likelihood: Likelihood, mle: MaximumLikelihood) -> "RowScores":
        rows, encoded = likelihood.rows, None
        if isinstance(rows, MemoryRows):
            (fitted,) = design.fitted.collect(lambda part: part)
            encoded = (fitted, rows.blocks) if likelihood.n_rows == len(fitted) else None
        return cls(likelihood.parameters, mle, encoded)

    def blocks(self, rows: InputRows) -> Sequence[Block]:
        if self.encoded is not None and rows is self.encoded[0]:
            blocks = self.encoded[1]
        else:
            blocks = make_blocks(self.parameters, self.parameters.schema.observations(rows))
        separation = self.mle.separation
        return blocks if separation is None else thread_map(separation.at_limit, blocks)

    def products(self, rows: InputRows) -> Array:
        """The sum over units of score times score.

        A count stands for that many units, while a sampling weight scales one unit's score.
        """
        if rows.copies is None:
            return MemoryRows(self.blocks(rows)).reduce(self._products_of_rows)
        edges, copies = unit_edges(rows), rows.copies

        def of_span(span: slice) -> Array:
            starts, ends = edges[:-1][span], edges[1:][span]
            codes = np.arange(len(starts)).repeat(ends - starts)
            scores = self.sums(rows.take(slice(starts[0], ends[-1])), codes, len(starts))
            if not self.parameters.schema.sampling_weights:
                scores = scores / np.sqrt(copies[starts, None])
            return scores.T @ scores

        return add_up(map(of_span, whole_units(edges, _NUMBERS_AT_A_TIME // self.parameters.size)))

    def _products_of_rows(self, block: Block) -> Array:
        score = block.distribution(self.mle.theta).score()
        j, k = np.triu_indices(len(score))
        if self.parameters.schema.ordinal:
            # A row's score is zero but for the two cuts around its class.
            j, k = j[k - j < 2], k[k - j < 2]
        products = Curvature(j, k, score[j] * score[k]).weighted(block.weights)
        if self.parameters.schema.sampling_weights:
            products = products.weighted(block.weights)
        return block.predictor.information(block.z, products)

    def by_cluster(self, cluster: Any, rows: InputRows) -> tuple[Tally, Array]:
        """The clusters' labels, and the sum of the scores in each."""
        schema = self.parameters.schema
        codes, clusters = _read_clusters(cluster, rows, schema)
        count = len(clusters.counts)
        check_memory(
            2 * count * schema.size,
            f"The scores of {count:,} clusters",
            "Use fewer terms or larger clusters.",
        )
        return clusters, self.sums(rows, codes, count)

    def sums(self, rows: InputRows, codes: Array, count: int) -> Array:
        """(count, coefficients): the weighted scores of the rows that have each code."""
        blocks, shape = self.blocks(rows), self.parameters.schema.shape
        firsts = itertools.accumulate((block.size for block in blocks), initial=0)

        def of_share(share: Sequence[tuple[Block, int]]) -> Array:
            sums = np.zeros((count, *shape))
            for block, first in share:
                members, present = codes[first : first + block.size], np.arange(count)
                if count > block.size:
                    members, present = pd.factorize(members)
                sums[present] += self._sums_in(block.in_float64(), members, len(present))
            return sums

        sums = add_up(in_shares(of_share, list(zip(blocks, firsts, strict=False))))
        return self.parameters.predictor.gradient(sums)

    def _sums_in(self, block: Block, codes: Array, count: int) -> Array:
        """(count, logits, terms). A sparse matrix puts each row's scores in its code's places."""
        score = block.weighted(block.distribution(self.mle.theta).score())
        logits = len(score)
        places = codes * logits + np.arange(logits)[:, None] if logits > 1 else codes
        layout = places.T.ravel(), np.arange(0, score.size + 1, logits)
        by_code = sparse.csc_array((score.T.ravel(), *layout), (count * logits, block.size))
        return block.z.transpose_times(by_code).reshape(count, logits, -1)


def robust_covariance(design: Design, scores: RowScores) -> Array:
    """HC0 (White 1980), with no small-sample factor."""
    products = add_up(design.fitted.collect(scores.products))
    return scores.mle.covariance @ products @ scores.mle.covariance


def cluster_scores(design: Design, scores: RowScores, cluster: Any) -> Array:
    """The sum of the scores in each cluster, (clusters, coefficients)."""
    if not isinstance(cluster, str):
        cluster = _array_of_clusters(cluster, design)
    parts = design.fitted.collect(partial(scores.by_cluster, cluster))
    # A predictor's labels have passed the formula's own rules.
    if not isinstance(cluster, str) or cluster not in design.schema.encoder.variables:
        check_groups(Tally.merge([clusters for clusters, _ in parts]))
    sums = parts[0][1]
    if len(parts) > 1:
        labels = np.fromiter((label for each, _ in parts for label in each.counts), dtype=object)
        stacked = pd.DataFrame(np.concatenate([sums for _, sums in parts]))
        sums = stacked.groupby(pd.factorize(labels)[0]).sum().to_numpy()
    if len(sums) < 2:
        raise DataError(
            "All the fitted rows are in one cluster, and clustered errors compare clusters. "
            "Cluster on a column with more groups, or leave cluster= out."
        )
    return sums


def clustered_covariance(scores: Array, mle: MaximumLikelihood) -> Array:
    """With the factor G/(G-1) (Liang and Zeger 1986)."""
    influence = scores @ mle.covariance
    return influence.T @ influence * len(scores) / (len(scores) - 1)


def terms_of_single_clusters(
    parameters: Parameters, scores: Array, plain_variances: Array
) -> tuple[int, ...]:
    """The columns whose errors a comparison of clusters cannot measure.

    A column that lies within one cluster has a score of zero in all of them, whatever the noise.
    If a term has such a column for every cluster but the baseline, its lower-order terms
    describe the baseline alone.
    """
    schema, basis = parameters.schema, parameters.basis
    by_beta = scores @ parameters.to_working(np.eye(parameters.size)).T
    is_zero = np.square(by_beta).sum(axis=0) * plain_variances < 1e-10
    if not (confined := set(parameters.columns[is_zero].tolist())):
        return ()
    found, terms = set(confined), schema.encoder.terms
    for term in terms:
        if len(confined.intersection(term.columns)) >= len(scores) - 1:
            found |= {c for lower in terms if lower.factors < term.factors for c in lower.columns}
            found |= {0} if basis.intercept else set()
    return tuple(sorted(found))


def _array_of_clusters(cluster: Any, design: Design) -> Column:
    if not design.inputs.is_local:
        raise DataError("With a Dask frame, give cluster= as a column name.")
    (series,) = design.inputs.collect(lambda rows: rows.series(cluster, "cluster"))
    return Column.read("cluster", series)


def _read_clusters(cluster: str | Column, rows: InputRows, schema: Schema) -> tuple[Array, Tally]:
    """Each fitted row's position among the labels that have rows, and those labels."""
    if isinstance(cluster, str):
        column = rows.column(cluster, schema.encoder)
    else:
        column = cluster if rows.positions is None else cluster.take(rows.positions)
    if (missing := column.missing()).any():
        raise DataError(
            f"The cluster {column.name!r} is missing in row "
            f"{row_label(rows.index, missing.argmax())}, which the model uses. Fill it in, "
            "or drop such rows before making the model."
        )
    column.check_ids()
    codes, labels = column.labelled()
    sizes = np.bincount(codes, minlength=len(labels))
    counts = {label: 1.0 * n for label, n in zip(labels, sizes.tolist(), strict=True) if n}
    if len(counts) < len(labels):
        codes = ((sizes > 0).cumsum() - 1)[codes]
    if rows.sets and (apart := (np.diff(codes) != 0) & (np.diff(rows.sets.values) == 0)).any():
        raise DataError(
            f"The set {rows.sets.label_at(apart.argmax())!r} has rows in more than one cluster of "
            f"{column.name!r}. A cluster must hold whole sets: cluster on a column that is "
            "constant within each, or use robust=True, which takes each set as a cluster."
        )
    return codes, Tally(column.name, column.kind, counts)
