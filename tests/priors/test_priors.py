"""The priors, against closed forms and the invariances that the default promises."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats

from probreg.array_types import dense
from probreg.data.design import Design, Options
from probreg.errors import DataError
from probreg.priors.resolve import resolve_prior
from probreg.priors.spec import Normal, ScaledNormal


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(1), 90
    x = rng.gamma(3, 2, n)
    return pd.DataFrame(
        {
            "y": rng.integers(0, 2, n),
            "k": rng.choice(list("pqrs"), n),
            "x": x,
            "z": rng.normal(5, 3, n) + x,
            "year": rng.integers(2000, 2021, n).astype(float),
            "smoke": rng.choice([1.0, 4.0], n, p=[0.8, 0.2]),
            "g": rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2]),
            "h": rng.choice(list("uv"), n, p=[0.6, 0.4]),
            "count": rng.integers(0, 4, n),
            "seven": 7.0,
            "only": "one",
        }
    )


def design_of(formula, data, **options):
    return Design.from_formula(formula, data, Options(**options), {"np": np})


def covariance_root(design, prior=None):
    """F, where the prior's covariance is F F'."""
    triangle = np.linalg.qr(dense(resolve_prior(prior, design).root), mode="r")
    return linalg.solve_triangular(triangle, np.eye(len(triangle)))


def covariance(design, prior=None):
    root = covariance_root(design, prior)
    return root @ root.T


def logit_covariance(design, prior=None, rows=None):
    """Of each row's log-odds against the class that sorts first, whatever the reference."""
    schema = design.schema
    if rows is None:
        (x,) = design.observations.collect(lambda o: o.x)
    else:
        x = schema.encoder.matrix(schema.read(rows).predictors, rows.index)
    x = x.toarray() if sparse.issparse(x) else x
    x = np.column_stack([np.ones((len(x), int(schema.encoder.intercept))), x])
    logits = np.eye(len(schema.classes))[np.argsort(schema.classes), 1:]
    root = np.kron(logits[1:] - logits[0], x) @ covariance_root(design, prior)
    return root @ root.T


def assert_same(first, second, tolerance=1e-9):
    sd = np.sqrt(np.diag(second))
    assert_allclose(first / np.outer(sd, sd), second / np.outer(sd, sd), rtol=0, atol=tolerance)


def tie(size):
    return (np.eye(size) + 1) / 2


def with_intercept(slopes, means, sd=5):
    """The covariance when the logit at the means is independent of the slopes."""
    back = np.eye(len(means) + 1)
    back[0, 1:] = -np.asarray(means)
    return back @ linalg.block_diag(sd**2, slopes) @ back.T


def main_effects(frame, sd=2.5):
    """The slopes' covariance and the column means of `x + smoke + g`."""
    slopes = sd**2 * linalg.block_diag(1 / frame.x.var(ddof=0), 1 / 3**2, tie(2))
    means = [frame.x.mean(), frame.smoke.mean(), (frame.g == "b").mean(), (frame.g == "c").mean()]
    return slopes, np.array(means)


@pytest.mark.parametrize(("outcome", "others"), [("y", 1), ("k", 3)])
@pytest.mark.parametrize(("prior", "sd"), [(None, 2.5), (ScaledNormal(0.7), 0.7)])
def test_main_effects_closed_form(frame, outcome, others, prior, sd):
    design = design_of(f"{outcome} ~ x + smoke + g", frame)
    expected = np.kron(tie(others), with_intercept(*main_effects(frame, sd)))
    assert_same(covariance(design, prior), expected)
    resolved = resolve_prior(prior, design)
    assert_allclose(resolved.mean, np.zeros(others * 5))
    assert resolved.is_default == (prior is None)
    assert not resolved.depends_on_reference


def standard(column):
    return ((column - column.mean()) / column.std(ddof=0)).to_numpy()[:, None]


def levels(column):
    dummies = pd.get_dummies(column).to_numpy(float)
    return (dummies - dummies.mean(0)) / np.sqrt(2)


def curve(column, degree):
    powers = np.linalg.qr(np.vander(standard(column)[:, 0], degree + 1, increasing=True)).Q
    return powers[:, 1:] * np.sqrt(len(column))


def times(first, second):
    return linalg.khatri_rao(first.T, second.T).T


def from_features(*blocks):
    """The logits' covariance when each feature has an independent N(0, 2.5²) coefficient."""
    features = np.hstack(blocks)
    features = features - features.mean(0)
    return 25 + 2.5**2 * features @ features.T


def test_interactions_are_products_of_blocks(frame):
    x, z, g, h = standard(frame.x), standard(frame.z), levels(frame.g), levels(frame.h)
    raw_x, raw_z = (frame[[name]].to_numpy() / frame[name].std(ddof=0) for name in "xz")
    bend = curve(frame.x, 2)
    cases = {
        "x * z": [x, z, times(x, z)],
        "x:z": [times(raw_x, raw_z)],
        "x + x:z": [x, times(raw_x, z)],
        "x + x:g": [x, times(raw_x, g)],
        "g * h": [g, h, times(g, h)],
        "x * g * h": [x, g, h, times(x, g), times(x, h), times(g, h), times(x, times(g, h))],
        "(x + I(x**2)) * g": [bend, g, times(bend, g)],
        "x * g + I(x**2)": [bend, g, times(x, g)],
        "I(x > 3) + I(x > 7)": [frame[["x"]] > 3, 1.0 * (frame[["x"]] > 7)],
    }
    for formula, blocks in cases.items():
        assert_same(logit_covariance(design_of(f"y ~ {formula}", frame)), from_features(*blocks))


@pytest.mark.parametrize(("degree", "tolerance"), [(2, 1e-9), (3, 1e-7), (4, 1e-4)])
def test_powers_of_a_year_are_whitened_accurately(frame, degree, tolerance):
    powers = " + ".join(f"I(year**{power})" for power in range(1, degree + 1))
    expected = from_features(curve(frame.year, degree))
    assert_same(logit_covariance(design_of(f"y ~ {powers}", frame)), expected, tolerance)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("g * x", "C(g, contr.sum) * x"),
        ("g * h", "C(g, contr.helmert) * C(h, contr.poly)"),
        ("g * x", "C(g, contr.treatment('c')) * x"),
        ("g * x", "C(g, [[1, 0, 1], [0, 1, 1], [2, 2, 4]]) * x"),
        ("g * h", "g:h"),
        ("g * h", "0 + g:h"),
        ("g * x", "g + g:x"),
        ("g * x", "0 + g + x:g"),
        ("x + x:g", "x:g"),
        ("g + x", "0 + x + g"),
        ("x * z * g", "g * z * x"),
        ("x + z", "2:x + z"),
        ("smoke * x", "C(smoke) * x"),
        ("poly(year, 2)", "year + I(year**2)"),
        ("poly(x, 2) * g", "(x + I(x**2)) * g"),
        ("poly(x, 3)", "x + I(x**2) + x:I(x**2)"),
        ("poly(x, 3)", "bs(x, df=3)"),
        ("poly(x, 2) * poly(z, 2)", "(x + I(x**2)) * (z + I(z**2))"),
        ("bs(x, df=4) * h", "0 + bs(x, df=5, include_intercept=True) * h"),
        ("x + I(x**2)", "x + I(x**2) + I(3 * x - 1)"),
    ],
)
def test_formulas_for_one_model_give_one_prior(frame, first, second):
    expected = logit_covariance(design_of(f"k ~ {first}", frame))
    assert_same(logit_covariance(design_of(f"k ~ {second}", frame)), expected, 1e-8)


RICH = "k ~ x * g * h + z * smoke + I(z**2) + x:z"


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(x=f.x * 1e6, z=f.z * -1e-5, smoke=f.smoke * 10),
        lambda f: f.assign(x=f.x + 2000, z=f.z - 300, smoke=f.smoke - 1),
        lambda f: f.assign(g=pd.Categorical(f.g, list("cab")), h=f.h.map({"u": "b", "v": "a"})),
        lambda f: f.assign(smoke=f.smoke == 4, h=(f.h == "u").astype("int8")),
        lambda f: f.assign(smoke=f.smoke.astype(str)),
    ],
    ids=["units", "origin", "baseline", "numbers", "text"],
)
def test_default_ignores_how_the_data_are_written(frame, change):
    expected = logit_covariance(design_of(RICH, frame))
    assert_same(logit_covariance(design_of(RICH, change(frame))), expected, 1e-8)


@pytest.mark.parametrize("prior", [None, {"g": ScaledNormal(1), "Intercept": ScaledNormal(2)}])
def test_scaled_priors_ignore_the_reference_class(frame, prior):
    expected = logit_covariance(design_of(RICH, frame), prior)
    assert_same(logit_covariance(design_of(RICH, frame, reference="r"), prior), expected)


@pytest.mark.parametrize("formula", [RICH, "y ~ x:g + z:h"])
@pytest.mark.parametrize("keyword", ["weights", "sampling_weights"])
def test_weights_equal_repeated_rows(frame, formula, keyword):
    repeated = frame.loc[frame.index.repeat(frame["count"])]
    weighted = design_of(formula, frame, **{keyword: "count"})
    assert_same(covariance(weighted), covariance(design_of(formula, repeated)))


def test_dask_equals_pandas(frame):
    dd = pytest.importorskip("dask.dataframe")
    formula, ordered = RICH + " + year:g", frame.sort_values(["g", "z"], ignore_index=True)
    parts = dd.from_pandas(ordered, npartitions=1).repartition(divisions=[0, 1, 30, 89])
    expected = covariance(design_of(formula, ordered, weights="count"))
    assert_same(covariance(design_of(formula, parts, weights="count")), expected)


@pytest.mark.parametrize(
    ("formula", "passes"), [("x * g * h + z", 0), ("poly(x, 2) + bs(z, df=4) + year:g", 1)]
)
def test_passes_beyond_the_moments(frame, monkeypatch, formula, passes):
    design, calls = design_of(f"y ~ {formula}", frame), []
    collect = design.fitted.collect
    monkeypatch.setattr(design.fitted, "collect", lambda f: calls.append(f) or collect(f))
    resolve_prior(None, design)
    assert len(calls) == passes


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("intercept", [True, False])
def test_arrays_equal_the_formula(frame, store, intercept):
    x = store(frame[["x", "smoke", "seven"]].to_numpy())
    design = Design.from_arrays(x, frame.k, intercept, Options())
    expected = covariance(design_of(f"k ~ {int(intercept)} + x + smoke + seven", frame))
    assert_same(covariance(design), expected)


def test_wide_sparse_priors_stay_sparse():
    rng, width = np.random.default_rng(2), 50_000
    x = sparse.csr_array((rng.random(width), (rng.integers(0, 300, width), np.arange(width))))
    design = Design.from_arrays(x, np.arange(300) % 3, True, Options())
    for prior in (None, Normal(0, 1), {(1, "x7"): Normal(0, 1), "x9": ScaledNormal(1)}):
        root = resolve_prior(prior, design).root
        assert root.shape == (2 * (width + 1),) * 2
        assert root.nnz <= 6 * (width + 1)


@pytest.mark.parametrize(
    "formula",
    [
        "1",
        "0 + x",
        "0 + x:z",
        "0 + seven",
        "0 + only",
        "x * seven",
        "x + I(x) + I(0 * x)",
        "seven + I(seven**2)",
        "smoke + I(smoke**2)",
        "only * x * g",
        "only:x + only:I(x**2) + x",
        "g * C(g == 'a')",
        "x + C(g):I(x**2) + g:h:z",
        "cr(x, df=4) * g",
        "g + C(g, contr.sum)",
    ],
)
def test_degenerate_designs_have_a_proper_prior(frame, formula):
    design = design_of(f"k ~ {formula}", frame)
    for prior in (None, Normal(1, 2), {("q", design.schema.terms[-1]): Normal(0, 1)}):
        root = dense(resolve_prior(prior, design).root)
        assert np.linalg.matrix_rank(root, rtol=1e-9) == design.schema.size


def test_constant_columns_and_bare_intercepts(frame):
    assert_same(covariance(design_of("k ~ 1", frame)), 25 * tie(3))
    assert_same(covariance(design_of("y ~ seven", frame)), with_intercept(2.5**2, [7]))
    expected = np.diag(2.5**2 / frame[["x", "z"]].var(ddof=0))
    assert_same(covariance(design_of("y ~ 0 + x + z", frame)), expected)


def test_normal_is_independent_and_leaves_the_intercept_its_default(frame):
    design, (_, means) = design_of("k ~ x + smoke + g", frame), main_effects(frame)
    prior = Normal(0.3, 2)
    centre = np.kron(np.eye(3), np.vstack([np.r_[1, means], np.eye(5)[1:]]))
    expected = np.kron(tie(3), np.diag([25, 0, 0, 0, 0])) + np.diag([0, 4, 4, 4, 4] * 3)
    assert_same(centre @ covariance(design, prior) @ centre.T, expected)
    resolved = resolve_prior(prior, design)
    assert_allclose(resolved.mean, [-0.3 * means.sum(), 0.3, 0.3, 0.3, 0.3] * 3)
    assert resolved.depends_on_reference
    assert not resolved.is_default
    assert not resolve_prior(prior, design_of("y ~ x", frame)).depends_on_reference


@pytest.mark.parametrize("formula", ["k ~ x * g + I(x**2)", "k ~ 0 + g * x + I(x**2)"])
def test_unnamed_slopes_keep_their_joint_marginal(frame, formula):
    design = design_of(formula, frame)
    terms = design.schema.terms
    level = next(name for name in terms if name.startswith("g["))
    named, slopes = np.zeros((2, *design.schema.shape), dtype=bool)
    named[:, terms.index("x")] = named[1, terms.index(level)] = True
    slopes[:, int(design.schema.encoder.intercept) :] = True
    expected = covariance(design) * np.outer(~named, ~named) + 9 * np.diag(named.ravel())
    actual = covariance(design, {"x": Normal(0, 3), ("r", level): Normal(1, 3)})
    block = np.ix_(slopes.ravel(), slopes.ravel())
    assert_same(actual[block], expected[block])


def test_the_more_specific_key_wins(frame):
    design = design_of("k ~ g", frame)
    priors = {
        ("s", "g[T.b]"): Normal(4, 4),
        ("s", "g"): Normal(3, 3),
        "g[T.c]": Normal(2, 2),
        "g": Normal(1, 1),
        "Intercept": Normal(5, 5),
    }
    expected = np.array([[5, 1, 2], [5, 1, 2], [5, 4, 3]])
    assert_allclose(resolve_prior(priors, design).mean, np.ravel(expected))
    assert_same(covariance(design, priors), np.diag(expected.ravel() ** 2))


def test_one_named_intercept_leaves_the_others_tied(frame):
    actual = covariance(design_of("k ~ 1", frame), {("q", "Intercept"): Normal(0, 2)})
    assert_same(actual, linalg.block_diag(4, 25 * tie(2)))


def test_scaled_normal_by_name(frame):
    design, (slopes, means) = design_of("k ~ x + smoke + g", frame), main_effects(frame)
    slopes[2:, 2:] = 0.5**2 * tie(2)
    priors = {"g": ScaledNormal(0.5), "Intercept": ScaledNormal(2)}
    assert_same(covariance(design, priors), np.kron(tie(3), with_intercept(slopes, means, 2)))
    assert not resolve_prior(priors, design).depends_on_reference
    assert resolve_prior({("q", "g"): ScaledNormal(1)}, design).depends_on_reference
    assert resolve_prior({"g": ScaledNormal()}, design).is_default


def test_descriptions_state_every_part(frame):
    design = design_of("k ~ x + g", frame)
    intercept = "; Normal(0, sd 5) on the intercept at the predictors' means."
    starts = [
        (None, "Normal(0, sd 2.5) on each contrast"),
        (Normal(1, 2), "Normal(1, sd 2) on each slope, in the data's units"),
        ({("q", "x"): Normal(1, 2)}, "Normal(1, sd 2) on x for outcome q; otherwise Normal(0, sd"),
    ]
    for prior, start in starts:
        description = resolve_prior(prior, design).description
        assert description.startswith(start)
        assert description.endswith(intercept)
    assert "sd 5) on the log-odds" in resolve_prior(None, design_of("k ~ 0 + g", frame)).description
    assert "sd 5" not in resolve_prior(None, design_of("k ~ 0 + x", frame)).description


def test_from_odds_ratio():
    prior = Normal.from_odds_ratio(0.5, 8)
    assert_allclose(np.exp(stats.norm(prior.mean, prior.sd).interval(0.95)), [0.5, 8])
    with pytest.raises(dataclasses.FrozenInstanceError):
        prior.sd = 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Normal(1), "needs sd="),
        (lambda: Normal(0, 0), "positive"),
        (lambda: Normal(np.nan, 1), "finite"),
        (lambda: Normal(0, [1, 2]), "one number"),
        (lambda: Normal(0, sigma=1), "'mean', 'sd'"),
        (lambda: ScaledNormal(np.inf), "finite"),
        (lambda: ScaledNormal("1"), "one number"),
        (lambda: Normal.from_odds_ratio(2, 1), "below the upper"),
        (lambda: Normal.from_odds_ratio(0, 1), "positive"),
    ],
)
def test_bad_values_are_refused(make, message):
    with pytest.raises(DataError, match=message):
        make()


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (2.5, "ScaledNormal"),
        (Normal, "ScaledNormal"),
        ({"x": 1.0}, "prior for 'x' must be Normal"),
        ({"smok": Normal(0, 1)}, r"Did you mean 'smoke'.*'g\[T.b\]'"),
        ({("p", "x"): Normal(0, 1)}, "reference outcome.*'q', 'r', 's'"),
        ({("t", "x"): Normal(0, 1)}, "no outcome 't'.*'q', 'r', 's'"),
    ],
)
def test_bad_priors_are_refused(frame, prior, message):
    with pytest.raises(DataError, match=message):
        resolve_prior(prior, design_of("k ~ x + smoke + g", frame))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("prior", [None, {"x": Normal(1, 2), "g": ScaledNormal(1)}])
def test_dense_and_sparse_roots_are_one_prior(classes, prior, monkeypatch):
    rng = np.random.default_rng(3)
    data = {"y": rng.integers(classes, size=200), "x": rng.normal(5, 2, 200)}
    data["g"] = rng.choice(list("abc"), 200)
    design = Design.from_formula("y ~ x * g", data, Options(), {})
    small = resolve_prior(prior, design).root
    monkeypatch.setattr("probreg.priors.roots.MOST_COLUMNS_OF_A_DENSE_ROOT", 0)
    large = resolve_prior(prior, design).root
    assert sparse.issparse(large) and not sparse.issparse(small)
    np.testing.assert_allclose(small.T @ small, (large.T @ large).toarray(), atol=1e-12)
