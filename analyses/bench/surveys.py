"""A survey's logistic regression, against R's svyglm and Python's svy."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import svy

import probreg as pr
from analyses.bench import workloads
from analyses.bench.timing import against, row, timed

AGREEMENT, NO_PACKAGE, REPLICATES = 1e-3, 3, 80
NAMES = [f"r{r + 1}" for r in range(REPLICATES)]
# Fay's method with k = 0.5.
SCALE = 4 / REPLICATES

# Prints the seconds and then the errors. Starting R and reading the file are left out.
SVYGLM = f"""
if (!requireNamespace("survey", quietly = TRUE)) quit(status = {NO_PACKAGE})
suppressMessages(library(survey))
given <- commandArgs(TRUE)
data <- read.csv(given[1])
replicated <- "r1" %in% names(data)
seconds <- Inf
for (i in 1:(if (replicated) 1 else 3)) {{
  taken <- system.time({{
    design <- if (replicated) {{
      svrepdesign(data = data, weights = ~w, repweights = "^r[0-9]+$", type = "Fay", rho = 0.5,
                  mse = TRUE)
    }} else svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = data)
    fit <- svyglm(as.formula(given[2]), design, family = quasibinomial())
  }})
  seconds <- min(seconds, taken[["elapsed"]])
}}
cat(format(c(seconds, SE(fit)), digits = 15))
"""


def sampled(rows=100_000, strata=100):
    """Two PSUs in each stratum. A replicate raises the weights of one, and lowers the other's."""
    frame, formula = workloads.simulated(rows, 10, 2)
    frame, rng = workloads.standardised(frame), np.random.default_rng(1)
    stratum, psu = rng.integers(strata, size=rows), rng.integers(2, size=rows)
    weights = rng.lognormal(0, 0.5, rows)
    halves = rng.permuted(np.tile(np.arange(REPLICATES) % 2, (strata, 1)), axis=1)
    is_raised = halves[stratum] == psu[:, None]
    replicates = pd.DataFrame(weights[:, None] * (0.5 + is_raised), columns=NAMES)
    return frame.assign(w=weights, stratum=stratum, psu=psu), replicates, formula


def gap(ours, theirs):
    return np.abs(np.asarray(theirs) / ours - 1).max()


def svy_errors(table, replicated):
    if replicated:
        weights = svy.BrrWgts(prefix="r", n_reps=REPLICATES, fay_coef=0.5)
        design, method = svy.Design(wgt="w", rep_wgts=weights), "replication"
    else:
        design, method = svy.Design(stratum="stratum", psu="psu", wgt="w"), "taylor"
    x = [name for name in table.columns if name.startswith("x")]
    fit = svy.Sample(table, design).glm.fit("y", x=x, family="binomial", method=method)
    return [each.se for each in fit.coefs]


def svyglm(frame, formula):
    """Seconds and then the errors, or None without R and its package `survey`."""
    if shutil.which("Rscript") is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "svyglm.R"), Path(folder, "rows.csv")
        script.write_text(SVYGLM)
        pl.from_pandas(frame).write_csv(data, float_precision=8)
        run = subprocess.run(["Rscript", script, data, formula], stdout=subprocess.PIPE, text=True)
    if run.returncode == NO_PACKAGE:
        return None
    run.check_returncode()
    return np.array(run.stdout.split(), dtype=float)


def measured(work, frame, formula, survey):
    def ours():
        return pr.Model(formula, frame, survey=survey).mle().coefficients().std_error.to_numpy()

    table, replicated = pl.from_pandas(frame), survey.replicates is not None
    yield against(work, ours, {"svy": lambda: svy_errors(table, replicated)}, gap, AGREEMENT)
    seconds, errors = timed(ours)
    if (answer := svyglm(frame, formula)) is None:
        yield f"{work}, against R", "", "Skipped: needs Rscript and its package survey", "", ""
    elif (distance := gap(errors, answer[1:])) > AGREEMENT:
        raise SystemExit(f"{work}: svyglm's answer does not agree with probreg's.")
    else:
        yield row(f"{work}, against R", seconds, "svyglm", answer[0], f"{distance:.1g}")


def rows():
    frame, replicates, formula = sampled()
    yield from measured(
        "Survey, 200 PSUs, 100,000 × 10", frame, formula, pr.Survey("w", "stratum", "psu")
    )
    yield from measured(
        f"Survey, {REPLICATES} replicate weights, 100,000 × 10",
        frame.join(replicates),
        formula,
        pr.Survey("w", replicates=NAMES, scale=SCALE),
    )
