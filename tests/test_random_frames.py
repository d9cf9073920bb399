"""Any small frame ends in a result that the optimality conditions confirm, or a ProbregError."""

import os
import re
import warnings

import brute_force
import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, special

import probreg as pr

EXAMPLES = int(os.environ.get("PROBREG_RANDOM_FRAMES", "80"))
FORMULAS = ["1", "a", "g", "a + g", "a + b + flag", "g + flag", "g * flag", "a * g", "0 + a + g"]
DTYPES = ["float64", "float32", "Float64", "object", "double[pyarrow]"]
LABELS = [[0, 1, 2], ["no", "yes", "unsure"], [1.0, 2.0, 5.0]]


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, classes = draw(st.integers(1, 40)), draw(st.integers(2, 3))
    a = rng.integers(-8, 9, rows) / draw(st.sampled_from([1, 4]))
    flag = rng.random(rows) < draw(st.sampled_from([0.5, 0.1]))
    level = rng.choice(3, rows, p=draw(st.sampled_from([(0.4, 0.3, 0.3), (0.6, 0.35, 0.05)])))
    b = draw(st.sampled_from([rng.integers(0, 5, rows), a, 3 * a - flag, np.full(rows, 2)]))
    strength = draw(st.sampled_from([0, 0.5, 5]))
    logits = np.column_stack([a, flag, level]) @ rng.normal(0, strength, (3, classes))
    outcome = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    frame = pd.DataFrame(
        {
            "y": np.array(draw(st.sampled_from(LABELS)))[outcome],
            "a": a + draw(st.sampled_from([0, 0, 50])),
            "b": b * 1.0,
            "flag": pd.array(flag, dtype=draw(st.sampled_from(["bool", "boolean", "int8"]))),
            "g": np.array(["p", "q", "r"])[level],
            "n": rng.integers(0, 4, rows),
        }
    )
    for name in draw(st.sets(st.sampled_from(["y", "a", "g"]))):
        frame[name] = frame[name].mask(rng.random(rows) < 0.15)
    text = draw(st.sampled_from(["object", "string", pd.CategoricalDtype(list("pqrs"))]))
    frame = frame.astype({"a": draw(st.sampled_from(DTYPES)), "g": text})
    frame.index = draw(st.sampled_from([frame.index, frame.index[::-1], frame.index // 2]))
    return draw(st.sampled_from(FORMULAS)), frame, draw(st.sampled_from([None, "n"]))


def column_of(term, frame):
    """A column of the design matrix, from its name alone."""
    values = np.ones(len(frame))
    for part in term.split(":"):
        if part.startswith("g["):
            values = values * (frame.g == part[-2]).to_numpy(dtype=float)
        elif part == "g":  # A factor with one level has a column of zeros.
            values = values * 0
        elif part != "Intercept":
            values = values * frame[part.split("[")[0]].to_numpy(dtype=float)
    return values


def independent_columns(x):
    ranks = [np.linalg.matrix_rank(x[:, : j + 1], tol=1e-8) for j in range(x.shape[1])]
    return np.diff(ranks, prepend=0) > 0


def with_warnings(call, *arguments):
    """The result, and the kinds of probreg warning. Any other warning is an error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", pr.ProbregWarning)
        return call(*arguments), {each.category for each in caught}


def arbitrary_columns(x, names, kept):
    """Those that an empty cell ties to others, once wholly redundant terms are left out."""
    terms = np.array([re.sub(r"\[.*?\]", "", name) for name in names])
    stays, arbitrary = np.isin(terms, terms[kept]), np.zeros(len(terms), dtype=bool)
    arbitrary[stays] = (np.abs(linalg.null_space(x[:, stays], 1e-9)) > 1e-7).any(axis=1)
    return arbitrary


def check_mle(model, x, y, counts, frame, fitted, complete):
    classes, kept = len(model.classes), independent_columns(x)
    fit, warned = with_warnings(model.mle)
    table, free = fit.coefficients(), np.tile(kept, classes - 1)
    constraints = brute_force.leads(x[:, kept], y, classes).reshape(classes * len(y), -1)
    separated = brute_force.separated_pairs(constraints).any()
    signs = np.zeros(free.sum())
    if separated:
        signs = np.array([brute_force.sign_on_cone(constraints, e) for e in np.eye(free.sum())])
    arbitrary = np.tile(arbitrary_columns(x, model.terms, kept)[kept], classes - 1)
    signs = np.where(arbitrary, np.nan, signs)
    assert (pr.SeparationWarning in warned) == separated
    assert (pr.CollinearityWarning in warned) == (not kept.all())
    assert table.estimate[~free].isna().all()
    estimates = table.estimate[free].to_numpy()
    assert_array_equal(np.where(np.isfinite(estimates), 0, np.sign(estimates)), signs)
    assert_array_equal(table.std_error > 0, np.isfinite(table.estimate))

    loglik, probabilities, beta, _ = brute_force.supremum(x[:, kept], y, classes, counts)
    assert_allclose(fit.loglik, loglik, atol=1e-6)
    distance = (estimates - beta)[signs == 0] / table.std_error[free][signs == 0]
    assert_allclose(distance, 0, atol=1e-5)
    predicted, warned = with_warnings(fit.predict_proba)
    assert_allclose(predicted[fitted], probabilities, atol=1e-5)
    assert predicted.index.equals(frame.index)
    assert predicted[~complete].isna().all(axis=None)
    unexplained = predicted.isna().any(axis=1) & complete
    assert warned or not unexplained[frame.g.isin(frame.g[fitted])].any()

    tests, _ = with_warnings(fit.test_terms)
    assert_array_equal(tests.p_value.between(0, 1), tests.df > 0)
    with_warnings(fit._fit_summary, 0.95)


def check_firth(model, x, y, counts):
    classes, kept = len(model.classes), independent_columns(x)
    table = with_warnings(model.firth)[0].coefficients()
    arbitrary = arbitrary_columns(x, model.terms, kept)
    assert_array_equal(np.isfinite(table.std_error), np.tile(kept & ~arbitrary, classes - 1))
    if arbitrary.any():
        return
    # Orthonormal columns keep the differences accurate, and move the penalty by a constant.
    q, r = np.linalg.qr(x[:, kept])
    beta = (table.estimate.dropna().to_numpy().reshape(classes - 1, -1) @ r.T).ravel()
    gradient = brute_force.slope(lambda b: brute_force.jeffreys(q, y, classes, counts, b)[0], beta)
    assert_allclose(gradient, 0, atol=1e-4)


def check_map(model, x, y, counts, fitted):
    fit, _ = with_warnings(model.map, {term: pr.Normal(0, 2) for term in model.terms})
    beta = fit.coefficients().estimate.to_numpy()
    design = brute_force.by_class(x, len(model.classes))
    p = special.softmax(design @ beta, axis=1)
    score, information = brute_force.score_and_information(design, y, counts, p)
    assert_allclose(score, beta / 4, atol=1e-5)
    covariance = np.linalg.inv(information + np.eye(len(beta)) / 4)
    assert_allclose(fit.coefficients().std_error ** 2, covariance.diagonal(), rtol=1e-4)
    assert_allclose(fit.predict_proba()[fitted], p, atol=1e-8)
    assert np.isfinite(with_warnings(model.map)[0].coefficients().upper).all()


@settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(problems())
def test_every_fit_is_confirmed_or_refused(problem):
    formula, frame, weights = problem
    complete = frame[[name for name in "ag" if name in formula.replace("flag", "")]]
    complete = complete.notna().all(axis=1).to_numpy()
    counts = np.ones(len(frame)) if weights is None else frame.n.to_numpy(dtype=float)
    fitted = complete & frame.y.notna().to_numpy() & (counts > 0)
    rows, counts = frame[fitted], counts[fitted]
    try:
        model, _ = with_warnings(lambda: pr.Model(f"y ~ {formula}", frame, weights=weights))
    except pr.DataError:
        assert min(rows.y.nunique(), rows.g.nunique()) < 2 or len(rows) <= 3
        return
    assert model.nobs == counts.sum()
    x = np.column_stack([column_of(term, rows) for term in model.terms])
    y = np.array([model.classes.index(label) for label in rows.y])
    check_mle(model, x, y, counts, frame, fitted, complete)
    check_firth(model, x, y, counts)
    check_map(model, x, y, counts, fitted)
