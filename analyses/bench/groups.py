"""Maximum likelihood with group-level effects, against GPBoost and R's glmer and clmm."""

import json
import shutil
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import gpboost
import numpy as np
import pandas as pd

import probreg as pr
from analyses.bench.timing import against, duration, figure, row, timed

DESIGNS = Path(__file__).resolve().parents[3] / "shared" / "reference" / "designs"
NUMBERS = [f"x{j}" for j in range(5)]
FIXED = "y ~ " + " + ".join(NUMBERS)
# In standard errors. GPBoost stops about 0.1 from the maximum.
AGREEMENT = 0.2
NO_PACKAGE = 3
# probreg's nodes, and R's.
CASES = {
    "toenail": (None, 25),
    "cbpp": (None, 25),
    "wine": (None, 25),
    "contraception": (1, 1),
    "verbagg": (1, 1),
    "immunisation": (1, 1),
}

# Prints the best time of the fits that start within two seconds, and then the coefficients.
SCRIPT = """
if (!requireNamespace("{package}", quietly = TRUE)) quit(status = {no_package})
data <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
for (name in c("patient", "herd", "judge", "district", "id", "mom", "comm", "rating"))
  if (name %in% names(data)) data[[name]] <- factor(data[[name]])
times <- c()
while (sum(times) < 2) {{
  taken <- system.time({{fit <- {package}::{call}; vcov(fit)}})
  times <- c(times, taken[["elapsed"]])
}}
cat(format(c(min(times), {coefficients}), digits = 15))
"""


def clustered(rows, groups, crossed=0):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, len(NUMBERS))), columns=NUMBERS)
    latent = frame @ rng.normal(0, 0.4, len(NUMBERS)) - 0.5 + rng.logistic(size=rows)
    for name, count, sd in [("g", groups, 1.0), ("h", crossed, 0.5)][: 1 + bool(crossed)]:
        frame[name] = rng.integers(count, size=rows)
        latent += rng.normal(0, sd, count)[frame[name]]
    return frame.assign(y=(latent > 0).astype(int))


def gap(table, estimates):
    return np.abs((table.estimate - np.asarray(estimates)) / table.std_error).max()


def against_gpboost(work, frame, factors):
    formula = FIXED + "".join(f" + (1 | {name})" for name in factors)

    def peer():
        model = gpboost.GPModel(group_data=frame[factors], likelihood="bernoulli_logit")
        model.fit(frame.y, np.column_stack([np.ones(len(frame)), frame[NUMBERS]]))
        return np.asarray(model.get_coef(std_err=True))[0]

    def ours():
        return pr.Model(formula, frame).mle(nodes=1).coefficients()

    return against(work, ours, {"GPBoost": peer}, gap, AGREEMENT)


def in_r(name, formula, options, nodes):
    """The function's name, then seconds and the coefficients. None without R or its package."""
    if "trials" in options:
        events, terms = formula.split("~")
        formula = f"cbind({events}, {options['trials']} - {events}) ~ {terms}"
    if "ordinal" in options:
        package, call, coefficients = "ordinal", f"clmm({formula}, data", "fit$beta"
    else:
        package, call, coefficients = "lme4", f"glmer({formula}, data, binomial", "lme4::fixef(fit)"
    fields = {"package": package, "call": f"{call}, nAGQ = {nodes})", "coefficients": coefficients}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "fit.R")
        script.write_text(SCRIPT.format(no_package=NO_PACKAGE, **fields))
        command = ["Rscript", script, DESIGNS / f"{name}.csv"]
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if run.returncode == NO_PACKAGE:
        return None
    run.check_returncode()
    return call.split("(")[0], np.array(run.stdout.split(), dtype=float)


def against_r(name, nodes, r_nodes):
    work = f"{'Laplace' if nodes else 'Exact'} MLE with groups, `{name}`"
    skipped = work, "", "Skipped: needs the reference data, Rscript, lme4 and ordinal", "", ""
    if not DESIGNS.is_dir() or shutil.which("Rscript") is None:
        return skipped
    case = json.loads((DESIGNS / f"{name}.json").read_text())
    frame, formula, options = pd.read_csv(DESIGNS / f"{name}.csv"), case["formula"], case["options"]
    if (found := in_r(name, formula, options, r_nodes)) is None:
        return skipped
    peer, answer = found
    mine = timed(lambda: pr.Model(formula, frame, **options).mle(nodes=nodes).coefficients())
    if (distance := gap(mine.result, answer[1:])) > AGREEMENT:
        raise SystemExit(f"{work}: {peer}'s answer does not agree with probreg's.")
    peer += f", {r_nodes} nodes" * (r_nodes > 1)
    return row(work, mine.seconds, peer, answer[0], f"{distance:.1g}")


def a_million_rows():
    frame = clustered(1_000_000, 100_000)

    def fit(groups=" + (1 | g)"):
        return pr.Model(FIXED + groups, frame).mle().coefficients()

    grouped, plain = timed(fit).seconds, timed(lambda: fit("")).seconds
    tracemalloc.start()
    fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (
        "Exact MLE, 1,000,000 rows in 100,000 groups",
        f"{duration(grouped)}, {peak / 1e6:,.0f} MB beyond the data",
        f"probreg with no groups: {duration(plain)}",
        f"{figure(grouped / plain)} times as long",
        "",
    )


def rows():
    work = "Laplace MLE, 100,000 rows in 5,000 groups"
    yield against_gpboost(work, clustered(100_000, 5_000), ["g"])
    yield against_gpboost(f"{work}, crossed with 200", clustered(100_000, 5_000, 200), ["g", "h"])
    for name, nodes in CASES.items():
        yield against_r(name, *nodes)
    yield a_million_rows()
