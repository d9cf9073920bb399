"""A saved fit prints and predicts as the original does, and holds no rows."""

import dataclasses
import functools
import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import simulated
from pandas.testing import assert_frame_equal
from saved.write import imputed, training_rows, values
from scipy import sparse, special

import probreg as pr
from probreg.data.schema import Schema

ROWS = 157
DATA = simulated(ROWS, 3, seed=4).assign(
    ill=lambda d: np.where(d.y == 1, "yes", "no"),
    clinic=np.arange(ROWS) % 37,
    # Every old person is ill, and no one in the south.
    old=lambda d: (d.age + 8 * d.dose > 62).astype(int),
    spared=lambda d: (d.y == 1) & (d.region != "south"),
    copy=lambda d: d.age,
)
DATA.loc[3, "dose"] = np.nan
NEW = simulated(20, 3, seed=5).assign(age=np.linspace(35, 65, 20), copy=lambda d: d.age)
SPLINE = "y ~ bs(age, df=4) + np.log(dose) + region * smoker"


def model(formula="ill ~ age + dose + region", **options):
    return pr.Model(formula, DATA, **options)


def sampled(of):
    return of.posterior(draws=250, chains=4, seed=1)


MAKERS = {
    "mle": lambda: model(SPLINE, reference=2).mle(),
    "offset": lambda: model(weights="count", offset="shift").mle(),
    "clustered": lambda: model().mle(cluster="clinic"),
    "survey": lambda: model("ill ~ age + region", sampling_weights="count").mle(),
    "level separated": lambda: model("spared ~ age + region").mle(),
    "aliased": lambda: model("ill ~ age + copy + region").mle(),
    "firth": lambda: model("spared ~ age + region").firth(),
    "map": lambda: model(SPLINE).map({"smoker": pr.Normal(0, 1)}),
    "doubtful map": lambda: model("old ~ age + dose").map(pr.ScaledNormal(30)),
    "posterior": lambda: sampled(model("y ~ age + region")),
    "descent": lambda: model().gradient_descent(),
    "short descent": lambda: model().gradient_descent(epochs=3, prior=pr.ScaledNormal()),
    "one_vs_rest": lambda: model("y ~ age + region").one_vs_rest(),
}
COMPARISONS = {
    "methods": lambda: pr.compare(made("level separated"), made("firth")),
    "formulas": lambda: pr.compare(
        made("posterior"), sampled(model("y ~ age")), made("mle"), model("y ~ age").mle()
    ),
}
pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


@functools.cache
def made(name):
    return (MAKERS | COMPARISONS)[name]()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.probreg"


def saved(fit, path):
    fit.save(path)
    return path


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def rewrite(path, change):
    """`change` edits the document and the other members in place."""
    files = members(path)
    document = json.loads(files.pop("probreg.json"))
    change(document, files)
    with zipfile.ZipFile(path, "w") as file:
        for name, content in {"probreg.json": json.dumps(document), **files}.items():
            file.writestr(name, content)


@pytest.mark.parametrize("name", MAKERS)
def test_a_loaded_fit_prints_and_predicts_the_same(name, path):
    fit = made(name)
    loaded = pr.load(saved(fit, path))
    assert type(loaded) is type(fit)
    assert str(loaded) == str(fit)
    assert (loaded.loglik, loaded.nobs, loaded.classes) == (fit.loglik, fit.nobs, fit.classes)
    level = 0.95 if fit.method == "firth" else 0.9
    assert_frame_equal(loaded.coefficients(level), fit.coefficients(level), check_exact=True)
    assert_frame_equal(loaded.predict_proba(NEW), fit.predict_proba(NEW), rtol=1e-12)
    if name not in ("one_vs_rest", "short descent"):
        assert_frame_equal(loaded.predict_interval(NEW), fit.predict_interval(NEW), rtol=1e-12)
    loaded.save(path.with_name("again"))
    assert members(path.with_name("again"))["probreg.json"] == members(path)["probreg.json"]


@pytest.mark.parametrize("name", MAKERS)
def test_no_array_has_a_dimension_of_rows_or_clusters(name, path):
    counts = {ROWS, ROWS - 1, DATA.clinic.nunique() if name == "clustered" else ROWS}
    for member, content in members(saved(made(name), path)).items():
        if member != "probreg.json":
            shape = np.load(io.BytesIO(content), allow_pickle=False).shape
            assert not counts & set(shape), member
    text = members(path)["probreg.json"].decode()
    assert sum(f"{age:.8f}"[:-1] in text for age in DATA.age) <= 3  # a spline's ends and knot


@pytest.mark.parametrize("name", MAKERS)
def test_the_layout_leaves_out_no_field(name, path):
    def compare(loaded, original, where):
        if dataclasses.is_dataclass(original) and not isinstance(original, Schema):
            for field in dataclasses.fields(original):
                if field.name not in ("_training", "_settings", "constraints"):
                    values = (getattr(each, field.name) for each in (loaded, original))
                    compare(*values, (*where, field.name))
        elif isinstance(original, tuple):
            for pair in zip(loaded, original, strict=True):
                compare(*pair, (*where, "each"))
        elif sparse.issparse(loaded):
            assert (loaded != sparse.csr_array(original)).nnz == 0
        elif not dataclasses.is_dataclass(original):
            np.testing.assert_equal(loaded, original, err_msg=str(where))

    compare(pr.load(saved(made(name), path)), made(name), (name,))


@pytest.mark.parametrize("name", COMPARISONS)
def test_a_loaded_comparison_prints_the_same(name, path):
    comparison = made(name)
    loaded = pr.load(saved(comparison, path))
    assert list(loaded) == list(comparison)
    for form in ("summary", "to_markdown", "to_latex", "to_html"):
        assert getattr(loaded, form)() == getattr(comparison, form)()
    assert_frame_equal(loaded.table, comparison.table)


def test_a_loaded_comparison_writes_the_same_report(path, tmp_path):
    comparison = made("methods")
    comparison.report(tmp_path / "a.html")
    pr.load(saved(comparison, path), DATA).report(tmp_path / "b.html")
    assert (tmp_path / "a.html").read_text("utf-8") == (tmp_path / "b.html").read_text("utf-8")


def test_without_rows_a_report_has_the_same_table(path, tmp_path):
    pr.load(saved(made("firth"), path)).report(tmp_path / "a.html")
    table = made("firth").to_html().partition("<table>")[2].partition("</table>")[0]
    assert "<td>" in table and table in (tmp_path / "a.html").read_text("utf-8")


def test_fits_saved_apart_are_ranked_as_before(tmp_path):
    fits = {"a": sampled(model("y ~ smoker")), "b": made("posterior")}
    loaded = {name: pr.load(saved(fit, tmp_path / name)) for name, fit in fits.items()}
    assert "LOO" in str(pr.compare(**loaded))
    assert str(pr.compare(**loaded)) == str(pr.compare(**fits))


def test_a_costly_loo_is_left_for_a_load_with_rows(path, monkeypatch):
    monkeypatch.setattr("probreg.fits.posterior._MOST_LOGITS_FOR_SAVED_LOO", 0)
    fit, other = sampled(model("y ~ smoker")), made("posterior")
    assert "without its LOO" in pr.compare(pr.load(saved(fit, path)), other).to_markdown()
    assert str(pr.compare(pr.load(path, DATA), other)) == str(pr.compare(fit, other))


def test_a_new_process_prints_the_same_without_pymc(path):
    code = (
        "import sys, probreg; text = str(probreg.load(sys.argv[1]));"
        "assert 'pymc' not in sys.modules; sys.stdout.buffer.write(text.encode())"
    )
    comparison = made("formulas")
    done = subprocess.run(
        [sys.executable, "-c", code, saved(comparison, path)], capture_output=True
    )
    assert done.stdout.decode() == str(comparison), done.stderr


RELEASED = sorted(Path(__file__).parents[1].glob("saved/version-*/*.probreg"))


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: f"{file.parent.name} {file.stem}")
def test_a_released_file_gives_its_values_and_knows_its_rows(file):
    loaded, rows = pr.load(file), training_rows()
    rows = imputed(rows) if file.stem == "pooled" else rows
    expected = json.loads(file.with_name("expected.json").read_text())[file.stem]
    found = values(loaded, file.stem)
    assert found.keys() == expected.keys()
    for key, wanted in expected.items():
        if key.endswith(("classes", "terms")):
            assert found[key] == wanted
        else:
            np.testing.assert_allclose(np.double(found[key]), np.double(wanted), rtol=1e-9)
    assert str(pr.load(file, rows)) == str(loaded)


def test_there_is_a_released_file_of_every_kind():
    kinds = {json.loads(members(file)["probreg.json"])["content"]["kind"] for file in RELEASED}
    methods = {getattr(fit, "method", None) for fit in pr.Fit.__subclasses__()}
    named = {method for method in methods if isinstance(method, str)}
    assert kinds == named | {"one_vs_rest", "comparison", "pooled"}


NEEDS_ROWS = [
    ("mle", lambda fit: fit.effects()),
    ("mle", lambda fit: fit.test_terms()),
    ("mle", lambda fit: fit.predict_proba()),
    ("offset", lambda fit: fit.coefficients(interval="profile")),
    ("survey", lambda fit: fit.effects(by="smoker")),
    ("aliased", lambda fit: fit.test_terms()),
    ("level separated", lambda fit: fit.odds_ratios(interval="profile")),
    ("map", lambda fit: fit.effects("region", scale="ratio")),
    ("descent", lambda fit: fit.evaluate().confusion),
    ("posterior", lambda fit: pd.DataFrame(fit.loo().elpd_i.to_numpy())),
    ("posterior", lambda fit: fit.prior_sensitivity()),
    ("one_vs_rest", lambda fit: fit[1].test_terms()),
]


@pytest.mark.parametrize(("name", "call"), NEEDS_ROWS)
def test_rows_are_asked_for_and_then_give_the_same_answer(name, call, path):
    with pytest.raises(pr.DataError, match=r"load\(path, data="):
        call(pr.load(saved(made(name), path)))
    assert_frame_equal(call(pr.load(path, DATA)), call(made(name)), rtol=1e-8)


def test_rows_reattach_to_a_copy_of_a_copy_in_another_order(path):
    pr.load(saved(made("map"), path)).save(path)
    assert_frame_equal(pr.load(path, DATA[::-1]).effects(), made("map").effects(), rtol=1e-8)


@pytest.mark.parametrize(
    "other", [DATA[1:], DATA.assign(age=DATA.age + 1e-9), DATA.drop(columns="age"), NEW]
)
def test_other_rows_are_refused(other, path):
    with pytest.raises(pr.DataError, match="not the rows that the fit was made from"):
        pr.load(saved(made("offset"), path), other)


def test_a_comparison_of_two_data_sets_takes_either(path):
    half = DATA[:100]
    both = pr.compare(all=model().mle(), half=pr.Model("ill ~ age", half).mle())
    loaded = pr.load(saved(both, path), half)
    assert_frame_equal(loaded["half"].effects(), both["half"].effects())
    with pytest.raises(pr.DataError, match="training rows"):
        loaded["all"].effects()


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_model_of_arrays_takes_its_arrays_again(kind, path):
    x = kind(DATA[["age", "smoker"]].to_numpy())
    y, arrays = DATA.ill.to_numpy(), {"weights": DATA["count"].array, "offset": DATA["shift"].array}
    fit = pr.Model.from_arrays(x, y, **arrays).map()
    assert_frame_equal(pr.load(saved(fit, path), x, y=y, **arrays).effects(), fit.effects())
    with pytest.raises(pr.DataError, match="y="):
        pr.load(path, x, **arrays)
    with pytest.raises(pr.DataError, match="weights="):
        pr.load(path, x, y=y, offset=arrays["offset"])
    with pytest.raises(pr.DataError, match="data="):
        pr.load(path, y=y)


def test_a_formula_with_the_users_own_function_is_refused_at_once(path):
    def halved(x):
        return x / 2

    with pytest.raises(pr.DataError, match="halved"):
        pr.Model("ill ~ halved(age)", DATA).mle().save(path)
    assert not list(path.parent.iterdir())


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before = saved(made("firth"), path).read_bytes()

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full)
    with pytest.raises(pr.DataError, match="No space"):
        made("mle").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("where", ["", "absent/fit"])
def test_a_path_that_cannot_be_written_or_read_is_named(where, tmp_path):
    with pytest.raises(pr.DataError, match="cannot be written"):
        made("firth").save(tmp_path / where)
    with pytest.raises(pr.DataError, match="cannot be read"):
        pr.load(tmp_path / where)


def test_a_cut_or_garbled_file_is_refused_or_unharmed(path):
    fit = made("firth")
    whole = saved(fit, path).read_bytes()
    for position in range(2, len(whole), 13):
        path.write_bytes(whole[:position])
        with pytest.raises(pr.DataError, match="damaged"):
            pr.load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            loaded = pr.load(path)
        except pr.DataError:
            continue
        assert (
            loaded._estimates.uncertainty.covariance.tobytes()
            == fit._estimates.uncertainty.covariance.tobytes()
        )
        assert (loaded.loglik, loaded.terms) == (fit.loglik, fit.terms)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def theta_as(array):
    return lambda d, files: files.update({d["content"]["estimates"]["theta"]: npy(array)})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d, _: d.update(version=3), "newer probreg.*Upgrade"),
        (lambda d, _: d.update(version="1"), "damaged"),
        (lambda d, _: d.update(format="other"), "not a saved fit"),
        (lambda d, _: d["content"].update(kind="ridge"), "'ridge' is missing or unknown"),
        (lambda d, _: d["content"].update(loglik="high"), "damaged"),
        (lambda d, _: d["content"].pop("loglik"), "'loglik' is missing"),
        (lambda _, files: files.clear(), "damaged"),
        (theta_as(np.zeros((1, 1))), "theta has the shape"),
        (theta_as(np.array([{}])), "damaged"),
    ],
)
def test_an_altered_file_names_its_fault(change, cause, path):
    rewrite(saved(made("firth"), path), change)
    with pytest.raises(pr.DataError, match=cause):
        pr.load(path)


def test_a_foreign_file_is_refused(path):
    np.savez(buffer := io.BytesIO(), a=np.ones(2))
    for content in (b"", b"x,y\n1,0\n", pickle.dumps([1]), buffer.getvalue()):
        path.write_bytes(content)
        with pytest.raises(pr.DataError, match="not a saved fit"):
            pr.load(path)


@pytest.mark.parametrize("name", MAKERS)
def test_a_fit_survives_pickling_with_its_rows(name):
    fit = made(name)
    text = str(fit)
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == text
    assert_frame_equal(copy.predict_proba(), fit.predict_proba())


def test_a_used_model_and_a_comparison_survive_pickling():
    original = model(SPLINE, weights="count")
    table = original.map().coefficients()
    assert_frame_equal(pickle.loads(pickle.dumps(original)).map().coefficients(), table)
    comparison = made("formulas")
    assert comparison["posterior"].idata is not None
    assert str(pickle.loads(pickle.dumps(comparison))) == str(comparison)


@pytest.mark.parametrize("view", [np.s_[:, :], np.s_[::2], np.s_[:, 1:]])
@pytest.mark.parametrize("order", "CF")
def test_a_pickled_model_of_uncopied_rows_still_knows_them(view, order, monkeypatch):
    monkeypatch.setattr("probreg.data.reading.MOST_NUMBERS_COPIED", 10)
    x = np.array(DATA[["age", "smoker", "shift"]], order=order)[view]
    original = pr.Model.from_arrays(x, DATA.ill.to_numpy()[view if view == np.s_[::2] else ...])
    assert pickle.loads(pickle.dumps(original)).mle().loglik == pytest.approx(original.mle().loglik)


def test_a_formula_that_uses_a_module_survives_pickling():
    fit = pr.Model("ill ~ special.expit(dose)", DATA).mle()
    copy = pickle.loads(pickle.dumps(fit))
    intercept, slope = fit.coefficients().estimate
    expected = special.expit(intercept + slope * special.expit(NEW.dose))
    np.testing.assert_allclose(copy.predict_proba(NEW)["yes"], expected)


def test_a_fit_to_a_dask_frame_is_pickled_saved_and_reattached(path):
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=2)
    fit = pr.Model("ill ~ scale(age) + region", frame, weights="count").map()
    saved(fit, path)
    for each in (fit, pr.load(path, frame), pr.load(path, DATA)):
        assert_frame_equal(pickle.loads(pickle.dumps(each)).effects(), fit.effects(), rtol=1e-8)


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
@pytest.mark.parametrize("method", ["mle", "one_vs_rest"])
def test_rows_that_bound_a_separation_stay_out_of_the_file(method, tmp_path):
    rows = DATA.assign(
        old=np.where(DATA.age + 8 * DATA.dose + 9 * DATA["shift"] > 62, 2, DATA.y % 2)
    )
    fit = getattr(pr.Model("old ~ age + dose + shift", rows), method)()
    fit.save(path := tmp_path / "fit")
    assert b"constraints" not in zipfile.ZipFile(path).read("probreg.json")
    loaded = pr.load(path)
    assert str(loaded) == str(fit)
    if method == "mle":
        assert_frame_equal(loaded.odds_ratios(reference=2), fit.odds_ratios(reference=2))
    with pytest.raises(pr.DataError, match="data="):
        loaded.predict_proba(rows)
    assert_frame_equal(pr.load(path, data=rows).predict_proba(rows), fit.predict_proba(rows))


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
def test_a_loaded_mle_can_be_saved_again(tmp_path):
    made("level separated").save(path := tmp_path / "fit")
    pr.load(path).save(path)
    assert_frame_equal(pr.load(path, data=DATA).test_terms(), made("level separated").test_terms())


def test_a_wide_map_keeps_its_intervals(tmp_path, monkeypatch):
    monkeypatch.setattr("probreg.inference.mode._MOST_COEFFICIENTS_FOR_NEWTON", 0)
    fit = pr.Model("y ~ age + region", DATA).map()
    fit.save(path := tmp_path / "fit")
    assert_frame_equal(pr.load(path).coefficients(), fit.coefficients())
