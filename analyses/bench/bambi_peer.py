"""Bambi at its best: standardised predictors, one BLAS thread, compiled code cached.

An ordered Categorical `y` gets the cumulative family.

Each sampler runs in a process of its own:
python -m analyses.bench.bambi_peer SAMPLER FRAME FORMULA DRAWS
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

SAMPLERS = {
    "nutpie": {"inference_method": "nutpie", "nuts": {"adaptation": "low_rank"}},
    "nutpie, diagonal": {"inference_method": "nutpie"},
    "NumPyro": {"inference_method": "numpyro", "nuts": {"dense_mass": True}},
    "NumPyro, vectorised": {
        "inference_method": "numpyro",
        "nuts": {"dense_mass": True, "chain_method": "vectorized"},
    },
}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def measure(sampler, frame, formula, draws=1000):
    """Seconds, the worst effective sample size, and each slope's mean, by term and outcome."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_pickle(path := Path(folder) / "frame.pickle")
        command = [sys.executable, "-m", __name__, sampler, path, formula, str(draws)]
        done = subprocess.run(command, env=os.environ | ONE_THREAD, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def sample(sampler, frame, formula, draws):
    import bambi

    if frame.y.dtype == "category":
        family, data = "cumulative", frame
    elif frame.y.max() == 1:
        family, data = "bernoulli", frame
    else:
        family, data = "categorical", frame.astype({"y": "category"})
    # Close to probreg's default, so that the two posteriors can be compared.
    priors = {"common": bambi.Prior("Normal", mu=0, sigma=2.5)}
    if "|" in formula:
        sd = bambi.Prior("HalfNormal", sigma=2.5)
        priors["group_specific"] = bambi.Prior("Normal", mu=0, sigma=sd)
    return bambi.Model(formula, data, family=family, priors=priors).fit(
        draws=draws,
        tune=draws // 2,
        chains=4,
        cores=min(4, os.cpu_count()),
        random_seed=1,
        progressbar=False,
        **SAMPLERS[sampler],
    )


def worst_ess(idata):
    import arviz_stats

    sizes = [arviz_stats.ess(idata, method=kind) for kind in ("bulk", "tail")]
    return min(float(values.min()) for size in sizes for values in size.data_vars.values())


def main(sampler, path, formula, draws):
    frame = pd.read_pickle(path)
    sample(sampler, frame, formula, draws=10)
    start = time.perf_counter()
    idata = sample(sampler, frame, formula, int(draws))
    seconds = time.perf_counter() - start
    means = idata.posterior.to_dataset().mean(["chain", "draw"])
    slopes = {name: np.ravel(means[name]).tolist() for name in means.data_vars}
    print(json.dumps({"seconds": seconds, "ess": worst_ess(idata), "means": slopes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
