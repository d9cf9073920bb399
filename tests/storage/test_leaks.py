"""Nothing from a user's rows reaches a saved file, a report or an exported table."""

import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
ROWS = 61


def marked_rows():
    """Every label says MARK, and every number has digits that no summary would hit by chance."""
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(
        {
            "age": rng.normal(50, 12, ROWS),
            "salary": rng.lognormal(10, 0.4, ROWS),
            "unused": rng.normal(900, 50, ROWS),
            "name": [f"MARK name {i}" for i in range(ROWS)],
            "clinic": [f"MARK clinic {i % 12}" for i in range(ROWS)],
            "region": rng.choice(["east", "north", "south"], ROWS),
            "smoker": rng.integers(0, 2, ROWS),
            "count": rng.integers(1, 4, ROWS),
            "ill": rng.integers(0, 2, ROWS),
            "grade": rng.integers(0, 3, ROWS),
        },
        index=pd.Index([f"MARK row {i}" for i in range(ROWS)], name="patient"),
    )
    frame.iloc[:8, 0] = tie = 43.718293746
    frame.iloc[20, 1] = np.nan
    return frame.assign(
        old=frame.age > 55,
        rich=frame.age + frame.salary / 1000 > 75,
        tied=np.where(frame.age == tie, np.arange(ROWS) % 2, frame.age > tie),
        band=np.where(frame.age > 58, 2, frame.ill),
        spared=frame.ill * (frame.region != "east"),
        healthy=frame.ill * (1 - frame.smoker),
        partly=np.where(frame.region == "east", frame.age > 52, frame.ill),
        alone=np.arange(ROWS) == 30,
    )


DATA = marked_rows()
VALUES = DATA[["age", "salary", "unused"]].stack().dropna().unique()


def model(formula="ill ~ age + salary + region", **options):
    return pr.Model(formula, DATA, **options)


def doubtful_posterior():
    return model("ill ~ age + alone").posterior(pr.ScaledNormal(30), draws=100, chains=2, seed=1)


ON_A_NUMBER = {
    "one variable": lambda: model("old ~ age").mle(),
    "two variables": lambda: model("rich ~ age + salary").mle(),
    "a tie": lambda: model("tied ~ age + salary").mle(),
    "a tie, robust": lambda: model("tied ~ age + salary").mle(robust=True),
    "one class": lambda: model("band ~ age + salary").mle(),
    "one class, clustered": lambda: model("band ~ age + salary").mle(cluster="clinic"),
    "within a level": lambda: model("partly ~ region * age").mle(),
    "arrays": lambda: pr.Model.from_arrays(DATA[["age"]], DATA.old).mle(),
    "one against the rest": lambda: model("band ~ age + salary").one_vs_rest(),
}
ON_A_LEVEL = {
    "a level": lambda: model("spared ~ age + region").mle(),
    "a level in sum coding": lambda: model("spared ~ age + C(region, contr.sum)").mle(),
    "a 0/1 column": lambda: model("healthy ~ age + smoker").mle(),
    "a level, one against the rest": lambda: model("spared ~ age + region").one_vs_rest(),
}
OTHERS = {
    "mle": lambda: model("grade ~ age + salary", weights="count").mle(),
    "clustered": lambda: model().mle(cluster=DATA.clinic),
    "sampling weights": lambda: model(sampling_weights="count").mle(),
    "survey": lambda: model(survey=pr.Survey("unused", strata="region", psu="clinic")).mle(),
    "trials": lambda: model("ill ~ age + salary", trials="count").mle(),
    "ordinal": lambda: model("grade ~ age + each_cut(salary)", ordinal=True).map(),
    "ordinal and separated": lambda: model("band ~ age + salary", ordinal=True).mle(),
    "sets": lambda: model(sets="clinic").mle(),
    "sets and separated": lambda: model("old ~ age", sets="clinic").mle(),
    "learned sd": lambda: model().map(pr.ScaledNormal(sd="learn")),
    "pooled": lambda: pr.pool(
        [pr.Model("ill ~ age + salary", DATA.fillna(fill)).mle() for fill in DATA.salary[:3]]
    ),
    "firth": lambda: model("rich ~ age + salary").firth(),
    "map": lambda: model().map(),
    "posterior": doubtful_posterior,
    "descent": lambda: model().gradient_descent(),
    "comparison": lambda: pr.compare(
        doubtful_posterior(),
        model("ill ~ age").posterior(draws=100, chains=2, seed=1),
        model("ill ~ age + alone").mle(),
    ),
}
GROUPED = {
    "grouped": lambda: model("ill ~ age + (1 | clinic)").mle(),
    "grouped and separated": lambda: model("partly ~ region * age + (1 | clinic)").mle(),
    "nested, with a slope": lambda: model("grade ~ age + (1 + age || clinic/smoker)").map(),
    "grouped posterior": lambda: model("ill ~ age + (1 | clinic)").posterior(draws=30, seed=1),
    "grouped beside plain": lambda: pr.compare(
        model("ill ~ age").mle(), model("ill ~ age + (1 | clinic)").map()
    ),
}
OTHERS |= GROUPED
EVERY = ON_A_NUMBER | ON_A_LEVEL | OTHERS


def assert_no_value(numbers, where, tolerance=1e-9):
    numbers = np.abs(np.asarray(numbers, dtype=float)).reshape(-1, 1)
    assert not np.isclose(numbers, VALUES, rtol=tolerance, atol=0).any(), where


def assert_clean(text, where):
    text = re.sub(r"base64,[\w+/=\s]+", "", text)
    assert "MARK" not in text, where
    assert_no_value(re.findall(r"\d+\.\d{4,}", text), where, 1e-8)


def contents(path):
    with zipfile.ZipFile(path) as file:
        text = file.read("probreg.json").decode()
        arrays = {n: np.load(io.BytesIO(file.read(n))) for n in file.namelist()[1:]}
    return text, arrays


@pytest.mark.parametrize("name", EVERY)
def test_no_label_or_value_is_in_a_saved_file_or_an_export(name, tmp_path):
    fit = EVERY[name]()
    fit.save(tmp_path / "fit")
    text, arrays = contents(tmp_path / "fit")
    assert_clean(text, "the document")
    for member, array in arrays.items():
        assert_no_value(array, member)
    assert_clean(str(fit) + fit._repr_html_(), "the summary")
    for form in ("to_markdown", "to_latex", "to_html"):
        assert_clean(getattr(fit, form, str)(), form)
    for table in ("coefficients", "odds_ratios"):
        assert_clean(getattr(fit, table, pd.DataFrame)().to_csv(), table)
    assert_clean(getattr(fit, "table", pd.DataFrame()).to_csv(), "the comparison")
    if name in (*OTHERS, "two variables", "a level"):
        fit.report(tmp_path / "report.html")
        assert_clean((tmp_path / "report.html").read_text("utf-8"), "the report")
        paper = fit.paper_table()
        assert_clean(paper.to_html() + paper.frame.to_csv(), "the paper's table")
    if isinstance(fit, pr.Fit):
        assert_clean(fit.effects().to_csv() + str(fit.diagnose()), "effects and checks")
        assert_clean(str(getattr(fit, "fits", [fit])[0].evaluate()), "scores")


def test_groups_that_were_used_or_loaded_stay_out_of_the_next_file(tmp_path):
    fit, path = GROUPED["grouped"](), tmp_path / "fit"
    effects = fit.group_effects()
    fit.save(path, group_effects=True)
    assert "MARK clinic 11" in contents(path)[0]
    for each in (fit, pr.load(path), pr.load(path, DATA)):
        each.save(path)
        text, arrays = contents(path)
        assert_clean(text + each.group_sds().to_csv(), "the document")
        assert all(len(effects) not in array.shape for array in arrays.values())


def values_within_reach(path):
    """Each ratio of two numbers in a row of an array, read as a value of each column.

    A boundary row is stored as a multiple of (1, z), and a tie as one of (-z, 1).
    """
    text, arrays = contents(path)
    found = [np.empty(0)]
    for centre, scale in re.findall(r'"centre": "(.*?)", "scale": "(.*?)"', text):
        for array in arrays.values():
            rows = array.reshape(-1, array.shape[-1]) if array.size else np.empty((0, 0))
            with np.errstate(all="ignore"):
                z = (rows[:, :, None] / rows[:, None, :]).reshape(-1, 1)
                found += [(arrays[centre] + s * z * arrays[scale]).ravel() for s in (1, -1)]
    return np.concatenate(found)


@pytest.mark.parametrize("name", [*ON_A_NUMBER, *ON_A_LEVEL, "grouped and separated"])
def test_no_value_can_be_worked_out_from_a_separated_fit(name, tmp_path):
    EVERY[name]().save(tmp_path / "fit")
    assert_no_value(values_within_reach(tmp_path / "fit"), name)


def test_that_search_finds_the_values_in_a_whole_separation(tmp_path, monkeypatch):
    monkeypatch.setattr("probreg.storage.separating_rows._names_only_levels", lambda *_: True)
    for name in ("one variable", "two variables", "a tie"):
        EVERY[name]().save(tmp_path / "fit")
        assert np.isclose(values_within_reach(tmp_path / "fit")[:, None], VALUES, 1e-9, 0).any()


@pytest.mark.parametrize("name", ON_A_NUMBER)
def test_a_separation_on_a_number_prints_the_same_and_predicts_with_its_rows(name, tmp_path):
    fit, path = EVERY[name](), tmp_path / "fit"
    fit.save(path)
    pr.load(path).save(path)
    loaded = pr.load(path)
    assert str(loaded) == str(fit)
    assert_frame_equal(loaded.coefficients(), fit.coefficients(), rtol=1e-9)
    with pytest.raises(pr.DataError, match="data="):
        loaded.predict_proba(DATA)
    whole = pr.load(path, DATA[["age"]], y=DATA.old) if name == "arrays" else pr.load(path, DATA)
    assert_frame_equal(whole.predict_proba(DATA), fit.predict_proba(DATA), rtol=1e-7)
    if isinstance(fit, pr.Fit):
        assert_frame_equal(whole.predict_interval(DATA), fit.predict_interval(DATA), rtol=1e-7)
        for label in fit.classes:
            assert_frame_equal(
                loaded.odds_ratios(reference=label), fit.odds_ratios(reference=label)
            )


@pytest.mark.parametrize("name", ON_A_LEVEL)
def test_a_level_with_no_events_predicts_without_rows(name, tmp_path):
    fit = EVERY[name]()
    fit.save(tmp_path / "fit")
    assert_frame_equal(pr.load(tmp_path / "fit").predict_proba(DATA), fit.predict_proba(DATA))


def test_times_in_nanoseconds_do_not_pass_for_zeros_and_ones(tmp_path):
    pr.Model("old ~ age", DATA.assign(age=DATA.age * 1e16)).mle().save(tmp_path / "fit")
    assert "constraints" not in contents(tmp_path / "fit")[0]


def test_clustered_errors_that_the_rows_cannot_restore_are_refused(tmp_path):
    fit = model("partly ~ region * age").mle(cluster="clinic")
    fit.save(tmp_path / "fit")
    loaded = pr.load(tmp_path / "fit", DATA)
    assert str(loaded) == str(fit)
    with pytest.raises(pr.DataError, match="clusters, so fit the model again"):
        loaded.predict_interval()


def test_a_file_with_boundary_rows_predicts_and_loses_them_when_saved_again(tmp_path, monkeypatch):
    fit, path = EVERY["two variables"](), tmp_path / "fit"
    with monkeypatch.context() as patch:
        patch.setattr("probreg.storage.separating_rows._names_only_levels", lambda *_: True)
        fit.save(path)
    assert_frame_equal(pr.load(path).predict_proba(DATA), fit.predict_proba(DATA))
    pr.load(path).save(path)
    assert_no_value(values_within_reach(path), "the second file")
    assert str(pr.load(path)) == str(fit)
