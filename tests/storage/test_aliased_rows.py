"""The relations among aliased columns reach a saved file only if they hold no training value."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
DOSE = 37.2193746


def visits():
    rng = np.random.default_rng(5)
    person = np.repeat(np.arange(8), 30)
    frame = pd.DataFrame({"id": person, "age": rng.normal(50, 12, 8)[person], "dose": DOSE})
    frame = frame.assign(x=rng.normal(size=240), sex=np.where(person % 2, "f", "m"))
    frame = frame.assign(y=rng.integers(0, 2, 240), grade=rng.integers(0, 3, 240), copy=frame.x)
    return frame.assign(
        stamp=1.7e9 + 86_400 * frame.age,
        flat=frame.x.where(person != 3, DOSE),
        spared=frame.y * (person != 2),
        high=frame.x > 0.3,
    )


DATA = visits()
# In half of these rows the aliased terms differ from what the others imply.
NEW = pd.concat([DATA[::10], DATA[::10].assign(age=20.0, dose=1.0, stamp=1.7e9, flat=0.5)])
HIDDEN = {
    "ages": lambda: pr.Model("y ~ age + C(id) + x", DATA).mle(),
    "times": lambda: pr.Model("y ~ stamp + C(id)", DATA).mle(),
    "a constant": lambda: pr.Model("grade ~ dose + x", DATA).mle(),
    "part of a term": lambda: pr.Model("y ~ flat * C(id)", DATA).mle(),
    "robust": lambda: pr.Model("y ~ age + dose + C(id)", DATA).mle(robust=True),
    "a level with no events": lambda: pr.Model("spared ~ age + dose + C(id)", DATA).mle(),
    "separated": lambda: pr.Model("high ~ x + dose", DATA).mle(),
    "firth": lambda: pr.Model("y ~ age + dose + C(id)", DATA).firth(),
    "descent": lambda: pr.Model("y ~ age + dose + C(id)", DATA).gradient_descent(),
    "one against the rest": lambda: pr.Model("grade ~ age + dose + C(id)", DATA).one_vs_rest(),
}


def arrays_of_bases(path):
    with zipfile.ZipFile(path) as file:
        found = []
        json.loads(file.read("probreg.json"), object_hook=lambda each: found.append(each) or each)
        bases = [each for each in found if "centre" in each]
        return [
            {key: np.load(io.BytesIO(file.read(each[key]))) for key in ("centre", "scale", "null")}
            for each in bases
        ]


@pytest.mark.parametrize("name", HIDDEN)
def test_a_relation_with_values_stays_out_and_the_rows_give_it_back(name, tmp_path):
    fit, path = HIDDEN[name](), tmp_path / "fit"
    fit.save(path)
    pr.load(path, DATA).save(path)
    pr.load(path).save(path)
    assert arrays_of_bases(path)
    for basis in arrays_of_bases(path):
        assert not np.nan_to_num(basis["null"]).any()
        assert not np.isclose([basis["centre"], basis["scale"]], DOSE).any()
    loaded = pr.load(path)
    assert str(loaded) == str(fit)
    assert_frame_equal(loaded.coefficients(), fit.coefficients(), rtol=1e-9)
    with pytest.raises(pr.DataError, match="data="):
        loaded.predict_proba(DATA)
    whole = pr.load(path, DATA[::-1])
    assert_frame_equal(whole.predict_proba(NEW), fit.predict_proba(NEW), rtol=1e-7)
    assert whole.predict_proba(NEW).iloc[24:].isna().any(axis=None)
    if isinstance(fit, pr.MLEFit):
        assert_frame_equal(whole.test_terms(), fit.test_terms(), atol=1e-6)
        with pytest.raises(pr.DataError, match="data="):
            loaded.test_terms()


def test_a_descent_that_stopped_early_prints_and_predicts_the_same(tmp_path):
    fit = pr.Model("y ~ age + dose + C(id)", DATA).gradient_descent(epochs=3)
    fit.save(tmp_path / "fit")
    assert not any(np.nan_to_num(each["null"]).any() for each in arrays_of_bases(tmp_path / "fit"))
    assert str(pr.load(tmp_path / "fit")) == str(fit)
    assert_frame_equal(pr.load(tmp_path / "fit", DATA).predict_proba(), fit.predict_proba())


@pytest.mark.parametrize("options", [{"sets": "id"}, {"ordinal": True}])
def test_other_kinds_of_model_print_and_predict_the_same(options, tmp_path):
    outcome = "y" if "sets" in options else "grade"
    fit = pr.Model(f"{outcome} ~ age + dose + x + I(2.2 * x)", DATA, **options).mle()
    fit.save(tmp_path / "fit")
    assert str(pr.load(tmp_path / "fit")) == str(fit)
    assert_frame_equal(pr.load(tmp_path / "fit", DATA).predict_proba(), fit.predict_proba())


@pytest.mark.parametrize("terms", ["x + copy", "x + age + I(x + age)", "x + sex * C(id)"])
def test_duplicates_and_levels_predict_without_rows(terms, tmp_path):
    fit = pr.Model(f"y ~ {terms}", DATA).mle()
    fit.save(tmp_path / "fit")
    assert_frame_equal(pr.load(tmp_path / "fit").predict_proba(NEW), fit.predict_proba(NEW))
