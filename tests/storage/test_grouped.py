"""A grouped fit comes back from a file as it was, with its groups only if they were asked for."""

import functools
import io
import json
import zipfile

import numpy as np
import pytest
from grouped_cases import simulated
from pandas.testing import assert_frame_equal

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
DATA = simulated(rows=240).assign(
    a=lambda d: "unit " + d.a.astype(str),
    grade=simulated(rows=240, classes=3).y,
    n=lambda d: d.y + d["count"],
)
MODELS = {
    "intercept": ("y ~ x + (1 | a)", {}),
    "slope": ("y ~ x + w + (1 + x | a)", {}),
    "slope only by group": ("y ~ w + (1 + scale(x) || a)", {"offset": "shift"}),
    "nested": ("y ~ x + (1 | outer/a)", {"weights": "count"}),
    "crossed": ("y ~ x + (1 | a) + (1 | b)", {"trials": "n"}),
    "ordinal": ("grade ~ x + (1 | a)", {"ordinal": True}),
    "softmax": ("grade ~ x + (1 | a)", {}),
    "aliased": ("y ~ x + I(2 * x + 3) + (1 | a)", {}),
}
FITS = [(name, "mle") for name in MODELS] + [("slope", "map"), ("aliased", "map")]
FITS += [(name, "posterior") for name in ("slope", "crossed", "ordinal", "softmax")]


@functools.cache
def fitted(name, method):
    formula, options = MODELS[name]
    settings = {"draws": 100, "chains": 2, "seed": 1} if method == "posterior" else {}
    return getattr(pr.Model(formula, DATA, **options), method)(**settings)


def assert_same(loaded, fit, *calls, **keywords):
    for call in calls:
        rows = [DATA] * call.startswith("predict")
        expected = getattr(fit, call)(*rows, **keywords)
        assert_frame_equal(getattr(loaded, call)(*rows, **keywords), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("name", "method"), FITS)
def test_by_default_a_file_has_the_tables_and_predicts_for_the_population(name, method, tmp_path):
    fit, path = fitted(name, method), tmp_path / "fit"
    fit.save(path)
    pr.load(path).save(path)
    loaded = pr.load(path)
    assert type(loaded) is type(fit) and str(loaded) == str(fit)
    assert_same(loaded, fit, "coefficients", "group_sds", "group_correlations")
    if (name, method) != ("aliased", "mle"):
        assert_same(loaded, fit, "predict_proba", "predict_interval", groups="average")
    for call in (
        loaded.group_effects,
        lambda: loaded.predict_proba(DATA),
        lambda: loaded.predict_proba(DATA, groups="any"),
        lambda: loaded.save(path, group_effects=True),
    ):
        with pytest.raises(pr.DataError, match=r'groups="average".*group_effects=True'):
            call()


@pytest.mark.parametrize(("name", "method"), FITS)
def test_group_effects_are_saved_when_asked_for(name, method, tmp_path):
    fit, path = fitted(name, method), tmp_path / "fit"
    fit.save(path, group_effects=True)
    pr.load(path).save(path, group_effects=True)
    loaded = pr.load(path)
    assert_same(loaded, fit, "group_effects")
    if (name, method) != ("aliased", "mle"):
        assert_same(loaded, fit, "predict_proba", "predict_interval")
    loaded.save(path)
    assert "unit " not in zipfile.ZipFile(path).read("probreg.json").decode()


@pytest.mark.parametrize(("name", "method"), [each for each in FITS if each[1] != "posterior"])
def test_the_rows_give_a_point_fit_its_groups_back(name, method, tmp_path):
    fit, path = fitted(name, method), tmp_path / "fit"
    fit.save(path)
    loaded = pr.load(path, DATA.sample(frac=1, random_state=0))
    assert_same(loaded, fit, "group_effects", "predict_interval", "effects")
    with pytest.raises(pr.DataError, match="not the rows"):
        pr.load(path, DATA.assign(a=np.roll(DATA.a, 1)))


def test_the_rows_cannot_give_a_posterior_its_group_effects_back(tmp_path):
    fit, path = fitted("slope", "posterior"), tmp_path / "fit"
    fit.save(path)
    loaded = pr.load(path, DATA)
    assert_same(loaded, fit, "effects")
    assert loaded.idata.posterior["group_sd"].equals(fit.idata.posterior["group_sd"])
    with pytest.raises(pr.DataError, match="group_effects=True"):
        loaded.group_effects()
    loaded.report(tmp_path / "report.html")
    assert "unit " not in (tmp_path / "report.html").read_text("utf-8")
    assert "SD of x" in str(pr.compare(loaded, fitted("intercept", "mle")))


def test_profile_limits_at_another_level_need_the_rows(tmp_path):
    fit, path = pr.Model("y ~ x + (1 | a)", DATA).mle(), tmp_path / "fit"
    fit.save(path)
    with pytest.raises(pr.DataError, match="data="):
        pr.load(path).group_sds(0.9)
    assert_same(pr.load(path, DATA), fit, "group_sds", level=0.9)


def test_a_separated_grouped_fit_is_restored_with_its_groups(tmp_path):
    data = DATA.assign(y=np.where(DATA.w == 1, DATA.x > 1, DATA.y))
    fit, path = pr.Model("y ~ x * w + (1 | a)", data).mle(), tmp_path / "fit"
    fit.save(path)
    assert str(pr.load(path)) == str(fit)
    assert_same(pr.load(path, data), fit, "group_effects", "predict_interval", "group_sds")
    with pytest.raises(pr.DataError, match="separated, so the group effects"):
        fit.save(path, group_effects=True)


def test_a_comparison_of_grouped_and_plain_fits_is_saved(tmp_path):
    plain, path = pr.Model("y ~ x", DATA).mle(), tmp_path / "fit"
    comparison = pr.compare(plain=plain, grouped=fitted("intercept", "mle"))
    comparison.save(path, group_effects=True)
    assert str(pr.load(path)) == str(comparison)
    assert_same(pr.load(path)["grouped"], comparison["grouped"], "group_effects")
    with pytest.raises(pr.DataError, match="True or False"):
        comparison.save(path, group_effects="no")


def rewritten(path, change):
    """`change` edits the document's content and the arrays, in place."""
    with zipfile.ZipFile(path) as file:
        document = json.loads(file.read("probreg.json"))
        arrays = {name: np.load(io.BytesIO(file.read(name))) for name in file.namelist()[1:]}
    change(document["content"]["estimates"], arrays)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("probreg.json", json.dumps(document))
        for name, array in arrays.items():
            with file.open(name, "w") as member:
                np.save(member, array)
    return path


@pytest.mark.parametrize(
    "keys",
    [
        ("scales", "centre"),
        ("scales", "transform"),
        ("entries",),
        ("covariance",),
        ("effects", "modes"),
        ("effects", "jacobian"),
        ("effects", "explained", "indptr"),
    ],
)
def test_an_array_of_the_wrong_shape_is_refused(keys, tmp_path):
    def shorten(estimates, arrays):
        name = functools.reduce(dict.get, keys, estimates["groups"])
        arrays[name] = arrays[name][..., :1]

    fitted("slope", "map").save(tmp_path / "fit", group_effects=True)
    with pytest.raises(pr.DataError, match="damaged"):
        pr.load(rewritten(tmp_path / "fit", shorten))


@pytest.mark.parametrize(
    "change",
    [
        lambda grouping: grouping["levels"].pop(),
        lambda grouping: grouping["products"].pop(),
        lambda grouping: grouping.update(levels=None),
        lambda grouping: grouping["factor"].update(correlated=[[0, 0]]),
    ],
)
def test_an_incomplete_grouping_is_refused(change, tmp_path):
    fitted("slope", "map").save(tmp_path / "fit", group_effects=True)
    rewritten(tmp_path / "fit", lambda estimates, _: change(estimates["model"]["groups"][0]))
    with pytest.raises(pr.DataError, match="damaged"):
        pr.load(tmp_path / "fit")
