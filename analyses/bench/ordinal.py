"""Maximum likelihood for an ordered outcome, against statsmodels' OrderedModel and R's clm."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from statsmodels.miscmodels.ordinal_model import OrderedModel

import probreg as pr
from analyses.bench import workloads
from analyses.bench.timing import against, row, timed

AGREEMENT = 0.01
WORK = "Ordinal MLE, 5 classes, 40,000 × 14"
NO_PACKAGE = 3

# Prints the best time of five fits, which leaves out starting R and reading the file.
CLM = f"""
if (!requireNamespace("ordinal", quietly = TRUE)) quit(status = {NO_PACKAGE})
data <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
data$y <- ordered(data$y)
seconds <- Inf
for (i in 1:5) {{
  taken <- system.time({{fit <- ordinal::clm(y ~ ., data = data); vcov(fit)}})
  seconds <- min(seconds, taken[["elapsed"]])
}}
cat(format(c(seconds, fit$beta), digits = 15))
"""


def graded():
    """Standardised, because OrderedModel does not reach the maximum in raw units."""
    frame, formula = workloads.simulated(40_000, 8, 2, factors=(3, 5))
    frame, rng = workloads.standardised(frame), np.random.default_rng(1)
    numbers = frame.filter(regex="^x")
    latent = numbers @ rng.normal(0, 0.35, 8) + 0.3 * frame.g0.cat.codes
    latent += rng.logistic(size=len(frame))
    grades = np.digitize(latent, latent.quantile([0.1, 0.35, 0.7, 0.92]))
    return frame.assign(y=grades), formula


def gap(table, slopes):
    return np.abs((table.estimate - np.asarray(slopes)) / table.std_error).max()


def ordered_model(formula, frame, terms, method):
    model = OrderedModel.from_formula(formula, frame, distr="logit")
    fit = model.fit(method=method, maxiter=1_000, disp=False)
    assert fit.bse.notna().all()
    return fit.params[terms]


def clm(frame):
    """Seconds and then the slopes, or None without R and its package `ordinal`."""
    if shutil.which("Rscript") is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "clm.R"), Path(folder, "rows.csv")
        script.write_text(CLM)
        frame.to_csv(data, index=False)
        run = subprocess.run(["Rscript", script, data], stdout=subprocess.PIPE, text=True)
    if run.returncode == NO_PACKAGE:
        return None
    run.check_returncode()
    return np.array(run.stdout.split(), dtype=float)


def rows():
    frame, formula = graded()

    def ours():
        return pr.Model(formula, frame, ordinal=True).mle().coefficients()

    seconds, table = timed(ours)
    terms = list(table.term)
    peers = {
        f"OrderedModel, {method}": lambda method=method: ordered_model(
            formula, frame, terms, method
        )
        for method in ("bfgs", "lbfgs")
    }
    yield against(WORK, ours, peers, gap, AGREEMENT)
    if (answer := clm(frame)) is None:
        yield f"{WORK}, against R", "", "Skipped: needs Rscript and its package ordinal", "", ""
    elif (distance := gap(table, answer[1:])) > AGREEMENT:
        raise SystemExit(f"{WORK}: clm's answer does not agree with probreg's.")
    else:
        yield row(f"{WORK}, against R", seconds, "clm", answer[0], f"{distance:.1g}")
