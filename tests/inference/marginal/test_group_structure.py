"""The scales, their prior and the elimination, against dense algebra and SciPy's densities."""

import numpy as np
import pytest
from grouped_cases import STRUCTURES, case, simulated, small_case
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

from probreg.errors import DataError
from probreg.likelihood.grouped.block import GroupedBlock
from probreg.likelihood.grouped.cholesky import Cholesky
from probreg.predictors.group_scales import GroupScales
from probreg.priors.groups import HalfNormal, ScalesPrior


def scales_of(model):
    return GroupScales.of(model.factors, model.groups, model.rows.weights)


def block_of(model):
    return GroupedBlock.of(model.parameters, model.rows, model.groups, scales_of(model))


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("outcome", ["binary", "ordinal", "softmax"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_factor_is_that_of_the_dense_information(structure, outcome, joint):
    model, rng = small_case(structure, outcome), np.random.default_rng(1)
    scales, block = scales_of(model), block_of(model)
    layout, fixed, extra = block.layout, block.fixed, joint * model.parameters.size
    root = scales.root(rng.normal(size=scales.size))
    curvature = fixed.distribution(model.parameters.start()).curvature().weighted(fixed.weights)
    j, k, values = curvature
    w = np.zeros((len(block.loading), len(block.loading), fixed.size))
    w[j, k] = w[k, j] = values
    design = block.times(layout.scaled(root, np.eye(layout.size))) + 0 * w[0]
    if joint:
        design = np.concatenate([design, fixed.predictor.logits(fixed.z, np.eye(extra))])
    prior = np.diag(np.append(np.ones(layout.size), np.full(extra, 0.3)))
    information = prior + np.einsum("ajn,jkn,bkn->ab", design, w, design, optimize=True)
    inverse, identity = np.linalg.inv(information), np.eye(len(information))

    cholesky = Cholesky(layout, block.products(curvature, joint), root, 0.3 * np.eye(extra))
    assert_allclose(cholesky.log_determinant, np.linalg.slogdet(information)[1])
    assert_allclose(cholesky.solve(identity), inverse, atol=1e-10)
    assert_allclose(cholesky.solve(identity[3]), inverse[3], atol=1e-10)
    assert_allclose(cholesky.whiten(identity), cholesky.unwhiten(identity).T, atol=1e-10)
    places = layout.by_row(np.arange(layout.size))
    expected = inverse[places[:, :, None, None], places]
    assert_allclose(cholesky.row_covariance(), expected, atol=1e-10)
    transposed = layout.scaled(root.T, block.transpose_times(w[0]))
    assert_allclose(transposed, (design * w[0]).sum(axis=(1, 2))[: layout.size], atol=1e-10)


def test_nesting_is_found_from_the_data():
    layout = block_of(small_case("everything", "binary")).layout
    assert (layout.chain, layout.crossed) == ((2, 1, 3), (0, 4))


def test_too_many_crossed_levels_are_refused():
    frame = simulated(rows=12_000).assign(a=np.arange(12_000) // 2, b=np.arange(12_000) % 5_500)
    with pytest.raises(DataError, match="crossed with it have 5,500 effects"):
        block_of(case("y ~ x", frame, STRUCTURES["crossed"]))


def test_reported_scales_give_each_row_the_same_variance_as_working_ones():
    model = small_case("everything", "binary")
    scales = scales_of(model)
    entries = np.random.default_rng(0).normal(size=scales.size)
    sds, correlations = np.split(scales.reported(entries)[0], [scales.n_terms])
    matrix, (first, second) = np.eye(len(sds)), scales.pairs
    matrix[first, second] = matrix[second, first] = correlations
    x = np.hstack([each.x for each in model.groups]) * sds
    working = scales.root(entries).T @ scales.working_columns(model.groups)
    assert_allclose((x @ matrix * x).sum(axis=1), (working**2).sum(axis=0))


def test_jacobians_of_the_scales():
    scales = scales_of(small_case("everything", "binary"))
    phi = np.random.default_rng(0).normal(0, 0.3, scales.size)
    entries, prior = scales.entries(phi), ScalesPrior.of(scales)
    assert_allclose(scales.phi(entries)[0], phi)
    for function in (scales.phi, scales.reported):
        numerical = optimize.approx_fprime(entries, lambda e, f=function: f(e)[0])
        assert_allclose(function(entries)[1], numerical, atol=1e-5)
    assert_allclose(prior.gradient(phi), optimize.approx_fprime(phi, prior.value), atol=1e-5)


def test_the_prior_is_half_normal_and_lkj_with_jacobians():
    scales = scales_of(small_case("slope", "binary"))
    prior = ScalesPrior.of(scales, {"a": HalfNormal(0.7)})
    phi = np.random.default_rng(0).normal(size=(5, 3))
    sds, rho = np.exp(phi[:, :2]), np.tanh(phi[:, 2])
    expected = np.log(stats.halfnorm.pdf(sds, scale=0.7) * sds).sum(axis=1)
    expected += np.log(stats.beta.pdf((rho + 1) / 2, 2, 2) * (1 - rho**2))
    assert_allclose(np.diff([prior.value(each) for each in phi]), np.diff(expected))
    with pytest.raises(DataError, match="no grouping factor 'b'"):
        ScalesPrior.of(scales, {"b": HalfNormal(1)})


def test_softmax_effects_give_every_two_classes_a_difference_of_variance_one():
    loading = block_of(small_case("intercept", "softmax")).loading
    assert_allclose(linalg.norm([*loading, loading[0] - loading[1]], axis=1), 1)
