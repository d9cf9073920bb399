"""Group terms in a formula, and the labels of groups."""

import numpy as np
import pandas as pd
import pytest
from cases import simulated
from numpy.testing import assert_allclose

import probreg as pr

FRAME = simulated(360).assign(site=np.arange(360) % 6, ward=np.arange(360) // 6 % 5)


def structure(formula, frame=FRAME):
    model = pr.Model(formula, frame)
    return model.terms, [tuple(vars(each.factor).values()) for each in model._schema.groups]


@pytest.mark.parametrize(
    ("terms", "factors"),
    [
        ("(1 | site)", [("site", ("Intercept",), ((0,),), 6)]),
        ("(dose | site)", [("site", ("Intercept", "dose"), ((0, 1),), 6)]),
        ("(1 + dose || site)", [("site", ("Intercept", "dose"), ((0,), (1,)), 6)]),
        ("(1|site) + (0 + dose|site)", [("site", ("Intercept", "dose"), ((0,), (1,)), 6)]),
        ("(0 + np.log(dose) | `site`)", [("site", ("np.log(dose)",), ((0,),), 6)]),
        ("(1 | site:ward)", [("site:ward", ("Intercept",), ((0,),), 30)]),
        (
            "(1 | site/ward)",
            [("site", ("Intercept",), ((0,),), 6), ("site:ward", ("Intercept",), ((0,),), 30)],
        ),
        (
            "(1 + region | site)",
            [("site", ("Intercept", "region[T.north]", "region[T.south]"), ((0, 1, 2),), 6)],
        ),
    ],
)
def test_each_form_gives_its_factors_wherever_it_stands(terms, factors):
    for formula in (f"y ~ age + {terms}", f"y ~ {terms} + age"):
        assert structure(formula) == (["Intercept", "age"], factors)
    assert structure(f"y ~ {terms}") == (["Intercept"], factors)
    assert structure(f"y ~ 0 + {terms} + age") == (["age"], factors)


def test_a_bar_inside_a_call_is_python_and_a_dot_leaves_the_groups_out():
    terms, factors = structure("y ~ I((age > 50) | (dose > 1)) + (1 | site)")
    assert terms == ["Intercept", "I((age > 50) | (dose > 1))"] and len(factors) == 1
    assert structure("y ~ . + (1 | site)", FRAME[["y", "age", "site"]])[0] == ["Intercept", "age"]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("age + 1 | site", "parentheses"),
        ("age * (1 | site)", "added to the other terms"),
        ("(1 | site + ward)", "its own parentheses"),
        ("(1 | Site)", "Did you mean 'site'"),
        ("(1 | site) + (dose | site)", "0 \\+"),
        ("(0 | site)", "must be 1 to"),
        ("(y | site)", "also a predictor"),
        ("(1 | age)", "a group for every row"),
        ("(1 | one)", "one group only"),
        ("(1 | spelt)", "several ways"),
    ],
)
def test_a_group_term_that_means_nothing_is_refused(terms, cause):
    frame = FRAME.assign(one="a", spelt=np.resize(["a", "A", "b"], 360))
    with pytest.raises(pr.DataError, match=cause):
        pr.Model(f"y ~ {terms}", frame)


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_labels_are_labels_whatever_their_type_and_nest_when_they_repeat():
    expected = pr.Model("y ~ age + (1 | site) + (1 | cell)", FRAME.eval("cell = 10 * site + ward"))
    for site in (FRAME.site * -2.5, "s" + FRAME.site.astype(str), pd.Categorical(FRAME.site)):
        nested = pr.Model("y ~ age + (1 | site/ward)", FRAME.assign(site=site))
        assert_allclose(nested.map().loglik, expected.map().loglik, rtol=1e-7)


def test_a_row_with_no_group_is_dropped_and_counted():
    model = pr.Model("y ~ age + (1 | site)", FRAME.assign(site=FRAME.site.mask(FRAME.index < 7)))
    assert (model.nobs, model.n_dropped, model._schema.dropped_by) == (353, 7, (("site", 7),))


@pytest.mark.parametrize(
    "use",
    [
        lambda frame: pr.Model("y ~ age + (1 | id)", frame),
        lambda frame: pr.Model("y ~ age", frame, sets="id"),
        lambda frame: pr.Model("y ~ age", frame).mle(cluster="id"),
        lambda frame: pr.Model("y ~ age", frame.assign(w=1), survey=pr.Survey("w", psu="id")),
    ],
)
@pytest.mark.parametrize(("dtype", "first"), [("float64", 10**17), ("float32", 10**8)])
def test_ids_that_a_float_has_rounded_together_are_refused(use, dtype, first):
    ids = first + np.arange(360) // 4
    assert len(set(ids.astype(dtype))) < 90
    with pytest.raises(pr.DataError, match=r"'id' holds codes too long.*rounded to one"):
        use(FRAME.assign(id=ids.astype(dtype)))
    use(FRAME.assign(id=(ids - first + 10**7).astype(dtype)))
