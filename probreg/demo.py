"""The demonstration: a logistic, a softmax and a multilevel model, each fitted three ways."""

import os
from pathlib import Path

import pandas as pd

from probreg.model import Model
from probreg.report.text import paragraph

_PARTIES = [
    "Strong Democrat",
    "Weak Democrat",
    "Lean Democrat",
    "Independent",
    "Lean Republican",
    "Weak Republican",
    "Strong Republican",
]
_LABELS = {
    "conservatism": "Conservatism (1-7)",
    "age_decades": "Age (10 years)",
    "college_degree": "College degree",
    "income_over_50k": "Income $50,000+",
    "daily_tv_news": "Daily TV news",
}
_INTRODUCTION = (
    "944 respondents to the 1996 American National Election Study. Each model is fitted three "
    "ways: by maximum likelihood (MLE), at the posterior's mode (MAP), and by sampling the whole "
    "posterior. An odds ratio is for one more point of conservatism (self-rated, 1 to 7), ten more "
    "years of age, or yes against no. Above 1, the outcome is more likely against the reference."
)
_GROUPED_INTRODUCTION = (
    "Case-control studies of lung cancer in eight Chinese cities (Liu 1992). Smoking is commoner "
    "in some cities than in others, so (1 | city) gives each its own intercept. The odds ratio "
    "compares patients with controls in the same city."
)


def china_smoking() -> pd.DataFrame:
    """The studies that statsmodels ships, with a row for each city's patients and its controls."""
    from statsmodels.datasets import china_smoking as studies

    counts, rows = studies.load_pandas().data, []
    for lung_cancer, word in enumerate(("no", "yes")):
        smokers, others = (counts[f"smoking_{each}_cancer_{word}"] for each in ("yes", "no"))
        columns = {"lung_cancer": lung_cancer, "smokers": smokers, "people": smokers + others}
        rows.append(pd.DataFrame(columns))
    return pd.concat(rows).rename_axis("city").reset_index()


def anes96() -> pd.DataFrame:
    """The survey that statsmodels ships, with its codes turned into readable columns."""
    from statsmodels.datasets import anes96 as survey

    codes = survey.load_pandas().data.astype(int)
    return pd.DataFrame(
        {
            "vote": pd.Categorical.from_codes(codes["vote"], pd.Index(["Clinton", "Dole"])),
            "party": pd.Categorical.from_codes(codes["PID"], pd.Index(_PARTIES)),
            "conservatism": codes["selfLR"],
            "age_decades": codes["age"] / 10,
            "college_degree": (codes["educ"] >= 5).astype(int),
            "income_over_50k": (codes["income"] >= 20).astype(int),
            "daily_tv_news": (codes["TVnews"] == 7).astype(int),
        }
    )


def run_demo(plot: str | os.PathLike[str] | None = None) -> None:
    """Print the comparisons. `plot` is a file for the vote's forest plot.

    The plot for party identification goes beside it, with "-party" added to the name.
    """
    data = anes96().rename(columns=_LABELS)
    predictors = " + ".join(f"`{label}`" for label in _LABELS.values())
    print(paragraph(_INTRODUCTION), flush=True)
    for outcome, suffix in (("vote", ""), ("party", "-party")):
        comparison = Model(f"{outcome} ~ {predictors}", data).compare(seed=1)
        print(f"\n{'=' * 80}\n{comparison}", flush=True)
        if plot is not None:
            from probreg.report.plots.style import save_figure

            path = Path(plot).with_stem(Path(plot).stem + suffix)
            save_figure(comparison.plot(), path)
            print(f"\nThe forest plot is in {path}", flush=True)
    print(f"\n{'=' * 80}\n{paragraph(_GROUPED_INTRODUCTION)}", flush=True)
    model = Model("smokers ~ lung_cancer + (1 | city)", china_smoking(), trials="people")
    print(f"\n{model.compare(seed=1)}", flush=True)
