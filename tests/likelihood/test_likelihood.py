"""Properties of the two likelihoods and of the stores of rows."""

from dataclasses import replace

import numpy as np
import pytest
from cases import simulated
from numpy.testing import assert_allclose
from scipy import sparse, special

from probreg.backends.matrices import Sparse
from probreg.backends.rows import MemoryRows, PartitionedRows
from probreg.data.design import Design, Options
from probreg.data.frames.source import LocalSource
from probreg.families.bernoulli import Bernoulli
from probreg.families.categorical import Categorical
from probreg.likelihood import kernels
from probreg.likelihood.block import make_blocks
from probreg.likelihood.fewer_rows import subsample
from probreg.likelihood.likelihood import Likelihood
from probreg.predictors.basis import Basis

FORMULA = "y ~ age + dose + region * smoker"


def design_of(classes, rows=200, formula=FORMULA):
    options = Options(weights="count", offset="shift" if classes == 2 else None)
    return Design.from_formula(formula, simulated(rows, classes), options, {})


def somewhere(likelihood, *batch):
    return np.random.default_rng(1).normal(0, 0.5, (*batch, likelihood.size))


@pytest.mark.parametrize("classes", [2, 4])
def test_value_is_the_textbook_sum(classes):
    design = design_of(classes)
    likelihood, (rows,) = Likelihood.of(design), design.observations.parts
    theta = somewhere(likelihood)
    beta = likelihood.parameters.to_data_units(theta).reshape(classes - 1, -1)
    logits = beta[:, 0] + rows.x @ beta[:, 1:].T + (rows.offset[:, None] if classes == 2 else 0)
    log_p = special.log_softmax(np.column_stack([np.zeros(200), logits]), axis=1)
    assert_allclose(likelihood.value(theta), rows.weights @ log_p[np.arange(200), rows.labels])


@pytest.mark.parametrize("classes", [2, 4])
def test_gradient_and_information_match_finite_differences(classes):
    likelihood = Likelihood.of(design_of(classes))
    theta, steps = somewhere(likelihood), 1e-5 * np.eye(likelihood.size)
    value, gradient, information = likelihood.evaluate(theta, information=True)
    assert_allclose(value, likelihood.value(theta))
    rise = likelihood.value(theta + steps) - likelihood.value(theta - steps)
    assert_allclose(gradient, rise / 2e-5, atol=1e-6)
    fall = likelihood.gradient(theta - steps) - likelihood.gradient(theta + steps)
    assert_allclose(information, fall / 2e-5, atol=1e-6)


def test_two_class_softmax_is_logistic():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(0, 4, (1, 50)), rng.integers(0, 2, 50)
    first, second = (each(logits, each.encode(labels, 2)) for each in (Bernoulli, Categorical))
    for name in ("log_prob", "score"):
        assert_allclose(getattr(first, name)(), getattr(second, name)(), atol=1e-14)
    assert_allclose(first.curvature().values, second.curvature().values, atol=1e-14)
    assert_allclose(Bernoulli.probabilities(logits), Categorical.probabilities(logits))


@pytest.mark.parametrize("family", [Bernoulli, Categorical])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_logit_of_2000_stays_finite(family, dtype):
    logits = np.array([[2000, 2000, -2000, -2000]], dtype=dtype)
    rows = family(logits, family.encode(np.array([1, 0, 1, 0]), 2))
    assert_allclose(rows.log_prob(), [0, -2000, -2000, 0])
    assert_allclose(rows.score(), [[0, -1, 1, 0]], atol=1e-30)


@pytest.mark.parametrize(("family", "classes"), [(Bernoulli, 2), (Categorical, 4)])
@pytest.mark.parametrize("centre", [-40, 0, 28, 29.5, 800])
def test_the_sum_over_many_rows_is_the_textbook_one_at_any_size_of_logit(family, classes, centre):
    rng = np.random.default_rng(0)
    logits, labels = centre + rng.random((3, classes - 1, 2_003)), rng.integers(classes, size=2_003)
    log_p = special.log_softmax(np.insert(logits, 0, 0, axis=1), axis=1)
    expected = log_p[:, labels, np.arange(2_003)].sum(axis=1)
    rows = family(logits, family.encode(labels, classes))
    assert_allclose(rows.log_likelihood(None), expected, rtol=1e-13)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_quicker_passes_give_the_same_gradients(classes):
    likelihood = Likelihood.of(design_of(classes, rows=5_000))
    thetas = somewhere(likelihood, 64)
    values, gradients = likelihood.rows.reduce(kernels.each_with_score, thetas)
    assert_allclose(values, likelihood.value(thetas))
    assert_allclose(gradients, likelihood.gradient(thetas), atol=1e-8)
    assert_allclose(likelihood.rough_gradient(thetas[0]), gradients[0], atol=1e-3)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_subsample_keeps_each_class_total(weighted):
    (rows,) = design_of(2, rows=100_000).observations.parts
    rows = rows if weighted else rows._replace(weights=None)
    totals = np.bincount(rows.labels, rows.weights)
    sample = subsample(rows, 2_500 / totals)
    assert_allclose(np.bincount(sample.labels), 2_500, rtol=0.08)
    assert_allclose(np.bincount(sample.labels, sample.weights), totals, rtol=0.08)


@pytest.mark.parametrize("density", [0, 0.05, 0.5])
@pytest.mark.parametrize("count", [3, 12])
def test_sparse_gram_matrices_are_the_sums_of_outer_products(density, count):
    rng = np.random.default_rng(0)
    z = sparse.random_array((300, 30), density=density, format="csr", rng=rng)
    weights = rng.normal(size=(count, 300))
    expected = np.einsum("cn,nj,nk->cjk", weights, z.toarray(), z.toarray())
    assert_allclose(Sparse(z).grams(weights), expected, atol=1e-12)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_partitioned_store_gives_the_same_sums(classes):
    design = design_of(classes)
    whole, (rows,) = Likelihood.of(design), design.observations.parts
    pieces = [rows.take(part) for part in (slice(0, 1), slice(1, 90), slice(90, None))]
    parts = LocalSource([MemoryRows(make_blocks(whole.parameters, each)) for each in pieces])
    split, theta = replace(whole, rows=PartitionedRows(parts)), somewhere(whole)
    for ours, theirs in zip(split.evaluate(theta, True), whole.evaluate(theta, True), strict=True):
        assert_allclose(ours, theirs, atol=1e-10)
    assert_allclose(
        split.largest_logit_change(theta, theta), whole.largest_logit_change(theta, theta)
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("store", ["copy", "view", "column-major view", "sparse"])
def test_every_storage_of_the_matrix_acts_as_the_matrix(intercept, store):
    rng = np.random.default_rng(0)
    x = rng.normal(5, 2, (40, 3)) * (rng.random((40, 3)) < [1, 0.5, 0.2])
    stored = {"sparse": sparse.csr_array(x), "column-major view": np.asfortranarray(x)}.get(
        store, x
    )
    basis = Basis.of(stored, intercept)
    z = basis.columns(stored, copy=store == "copy")
    expected = np.column_stack([np.ones((40, int(intercept))), x]) @ basis.transform
    theta, by_row = rng.normal(size=(5, 2, basis.width)), rng.random((2, 40))
    assert_allclose(z.times(theta), theta @ expected.T)
    assert_allclose(z.transpose_times(by_row), by_row @ expected)
    assert_allclose(z.gram(by_row[0]), expected.T * by_row[0] @ expected)
    for weights in (by_row, by_row - [[0.5], [1]], rng.normal(size=(12, 40))):
        assert_allclose(z.grams(weights), [expected.T * each @ expected for each in weights])
    assert_allclose(basis.to_working(basis.to_data_units(theta)), theta)


@pytest.mark.parametrize("classes", [2, 3])
def test_repeated_rows_collapse_to_counts(classes):
    design = Design.from_formula("y ~ region * smoker", simulated(3000, classes), Options(), {})
    collapsed, (rows,) = Likelihood.of(design), design.observations.parts
    assert collapsed.n_rows == 6 * classes
    every_row = replace(collapsed, rows=MemoryRows(make_blocks(collapsed.parameters, rows)))
    theta = somewhere(collapsed, 3)
    assert_allclose(collapsed.value(theta), every_row.value(theta))


@pytest.mark.parametrize(
    ("terms", "aliased"),
    [
        ("year + I(year**2) + I(year**3)", []),
        ("age + I(2 * age + 1) + dose", ["I(2 * age + 1)"]),
        ("year + I(year**2) + I(year**3) + I((year - 7)**2)", ["I((year - 7) ** 2)"]),
        ("age + I(0.1 * smoker + 0.2 * smoker + 0.3 * (1 - smoker))", None),
    ],
)
def test_aliased_columns_are_told_from_nearly_collinear_ones(terms, aliased):
    frame = simulated(300).assign(year=np.arange(300) % 21 + 2000)
    design = Design.from_formula(f"y ~ {terms}", frame, Options(), {})
    found = [design.schema.terms[j] for j in Likelihood.of(design).parameters.basis.aliased]
    assert found == (list(design.schema.terms[-1:]) if aliased is None else aliased)
