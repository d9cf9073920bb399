"""An MLE from Parquet on two workers of 1.5 GB each. Writes docs/tables/dask.md."""

import tempfile
import threading
from pathlib import Path

import dask.dataframe as dd
import numpy as np
from dask.distributed import Client, LocalCluster

import probreg as pr
from analyses.bench import workloads
from analyses.bench.timing import duration, report, timed

ROWS_IN_A_FILE = 250_000
MILLIONS = (2, 5, 10, 20)


def write_files(folder):
    paths = [folder / f"{i:03}.parquet" for i in range(MILLIONS[-1] * 10**6 // ROWS_IN_A_FILE)]
    for seed, path in enumerate(paths):
        frame, formula = workloads.simulated(ROWS_IN_A_FILE, 28, 2, factors=(4, 6), seed=seed)
        frame.to_parquet(path, use_dictionary=["g0", "g1"], compression=None)
    return paths, formula


def rows(client, paths, formula):
    def fit(millions):
        frame = dd.read_parquet(paths[: millions * 10**6 // ROWS_IN_A_FILE])
        return pr.Model(formula, frame).mle().coefficients()

    def cells(name, millions, seconds, check=""):
        return name, duration(seconds), duration(seconds / millions), check

    fit(1)
    runs = {}
    for millions in MILLIONS:
        runs[millions] = timed(lambda millions=millions: fit(millions), 0)
        yield cells(f"{millions} million", millions, runs[millions].seconds)

    victim = next(iter(client.scheduler_info()["workers"]))
    threading.Timer(runs[5].seconds / 2, client.restart_workers, [[victim]]).start()
    seconds, table = timed(lambda: fit(5), 0)
    if victim in client.scheduler_info()["workers"]:
        raise SystemExit("The worker was not ended during the fit.")
    gap = np.abs((table.estimate - runs[5].result.estimate) / table.std_error).max()
    yield cells("5 million, one worker ended", 5, seconds, f"{gap:.1g} standard errors apart")


if __name__ == "__main__":
    limits = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB"}
    with tempfile.TemporaryDirectory() as name:
        files = write_files(Path(name))
        with LocalCluster(dashboard_address=None, **limits) as cluster, Client(cluster) as client:
            header = ["Rows, by 30 columns", "MLE", "For each million", "Answer"]
            report(rows(client, *files), header, ["dask", "pandas", "pyarrow"], "dask.md")
