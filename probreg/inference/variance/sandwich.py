"""Sandwich covariances: the inverse information on each side of the scores' own spread."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array
from probreg.backends.matrices import joined, pairs
from probreg.backends.rows import MemoryRows, add_up
from probreg.data.column import Column, row_label
from probreg.data.design import Design
from probreg.data.sample import Sample
from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.inference.mle import MaximumLikelihood
from probreg.inference.separation.search import LimitBlock
from probreg.likelihood.block import Block, make_blocks
from probreg.limits import check_memory
from probreg.predictors.basis import Basis
from probreg.threads import spans, thread_map

_NUMBERS_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class _Scores:
    """Scores of the rows as they were given: the likelihood's own rows may be merged."""

    schema: Schema
    basis: Basis
    mle: MaximumLikelihood

    def blocks(self, sample: Sample) -> list[Block]:
        blocks = make_blocks(self.schema.observations(sample), self.basis, len(self.schema.classes))
        if self.mle.separation is None:
            return blocks
        return thread_map(partial(LimitBlock.of, directions=self.mle.separation.directions), blocks)

    def residual(self, block: Block) -> Array:
        return block.distribution(self.mle.theta.reshape(self.schema.shape)).residual()

    def products(self, block: Block) -> Array:
        """A count stands for that many rows, while a sampling weight scales one row's score."""
        factors = self.residual(block)
        if block.weights is not None:
            factors = factors * block.weights ** (1 if self.schema.sampling_weights else 0.5)
        if len(factors) == 1:
            return block.z.gram(np.square(factors[0]))
        j, k = pairs(len(factors))
        products = factors[j] * factors[k]
        grams = block.z.grams(np.maximum(products, 0))
        if (j != k).any():
            grams[j != k] -= block.z.grams(np.maximum(-products[j != k], 0))
        return joined(grams)

    def by_cluster(self, cluster: Any, sample: Sample) -> tuple[tuple[Any, ...], Array]:
        """The clusters' labels, and the sum of the scores in each."""
        codes, labels = _read_clusters(cluster, sample, self.schema)
        check_memory(
            2 * len(labels) * self.schema.size,
            f"The scores of {len(labels):,} clusters",
            "Use fewer terms or larger clusters.",
        )
        sums, first = np.zeros((len(labels), *self.schema.shape)), 0
        for block in self.blocks(sample):
            residual = self.residual(block) * (1 if block.weights is None else block.weights)
            for span in spans(len(block.labels), _NUMBERS_AT_A_TIME // block.z.width):
                members, present = pd.factorize(codes[first:][span])
                z = np.ascontiguousarray(block.z.take(span).dense().T)
                layout = members, np.arange(len(members) + 1)
                for outcome, values in enumerate(residual[:, span]):
                    sums[present, outcome] += sparse.csc_array((values, *layout)) @ z
            first += len(block.labels)
        return labels, sums.reshape(len(labels), -1)


def robust_covariance(design: Design, basis: Basis, mle: MaximumLikelihood) -> Array:
    """HC0 (White 1980), with no small-sample factor."""
    scores = _Scores(design.schema, basis, mle)
    parts = design.fitted.collect(lambda s: MemoryRows(scores.blocks(s)).reduce(scores.products))
    return mle.covariance @ add_up(parts) @ mle.covariance


def cluster_scores(design: Design, basis: Basis, mle: MaximumLikelihood, cluster: Any) -> Array:
    """The sum of the scores in each cluster, (clusters, coefficients)."""
    if not isinstance(cluster, str):
        cluster = _array_of_clusters(cluster, design)
    parts = design.fitted.collect(partial(_Scores(design.schema, basis, mle).by_cluster, cluster))
    sums = parts[0][1]
    if len(parts) > 1:
        labels = np.fromiter((label for labels, _ in parts for label in labels), dtype=object)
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
    schema: Schema, basis: Basis, scores: Array, plain_errors: Array
) -> tuple[int, ...]:
    """The columns whose errors a comparison of clusters cannot measure.

    A column that lies within one cluster has a score of zero in all of them, whatever the noise.
    If a term has such a column for every cluster but the baseline, its lower-order terms
    describe the baseline alone.
    """
    by_column = scores.reshape(-1, *schema.shape) @ basis.to_working(np.eye(basis.width)).T
    confined = (np.linalg.norm(by_column, axis=0) * plain_errors < 1e-5).any(axis=0)
    found, terms = set(np.flatnonzero(confined).tolist()), schema.encoder.terms
    for term in terms:
        if confined[list(term.columns)].sum() >= len(scores) - 1:
            found |= {c for lower in terms if lower.factors < term.factors for c in lower.columns}
            found |= {0} if basis.intercept else set()
    return tuple(sorted(found))


def _array_of_clusters(cluster: Any, design: Design) -> Column:
    if not design.inputs.is_local:
        raise DataError("With a Dask frame, give cluster= as a column name.")
    (series,) = design.inputs.collect(lambda sample: sample.series(cluster, "cluster"))
    return Column.read("cluster", series)


def _read_clusters(
    cluster: str | Column, sample: Sample, schema: Schema
) -> tuple[Array, tuple[Any, ...]]:
    """Each fitted row's position among the labels that have rows, and those labels."""
    if isinstance(cluster, str):
        column = sample.column(cluster, schema.encoder)
    else:
        column = cluster if sample.positions is None else cluster.take(sample.positions)
    if (missing := column.missing()).any():
        raise DataError(
            f"The cluster {column.name!r} is missing in row "
            f"{row_label(sample.index, missing.argmax())}, which the model uses. Fill it in, or "
            "drop such rows before making the model."
        )
    codes, labels = column.labelled()
    codes, present = pd.factorize(codes)
    return codes, tuple(labels[code] for code in present)
