"""The CPU against a GPU, and against Bambi's NumPyro sampler on that GPU."""

import argparse
import os

# Bambi's process needs room on the same card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

import probreg as pr
from analyses.bench import bambi_peer, workloads
from analyses.bench.posterior import rate, worst_ess
from analyses.bench.timing import duration, report, timed


def measure(size, device):
    frame, formula = workloads.simulated(size, 42, 2, factors=(4, 6))
    models = [lambda d=d: pr.Model(formula, frame, device=d) for d in ("cpu", device)]
    # Two calls each, so that the better one has its compiled code cached.
    fits = [timed(lambda m=m: m().mle().coefficients(), 60, 2) for m in models]
    runs = [timed(lambda m=m: m().posterior(seed=1).coefficients(), 60, 2) for m in models]
    on_cpu, on_device = (fit.result for fit in fits)
    if ((on_cpu.estimate - on_device.estimate) / on_cpu.std_error).abs().max() > 1e-6:
        raise SystemExit("The two devices disagree.")
    peer = bambi_peer.measure("NumPyro, vectorised", workloads.standardised(frame), formula)
    return (
        f"{size:,}",
        *(duration(fit.seconds) for fit in fits),
        *(rate(run.seconds, worst_ess(run.result)) for run in runs),
        rate(peer["seconds"], peer["ess"]),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**5, 10**6, 10**7])
    parser.add_argument("--platform", default="gpu", help="cpu tries the script without a GPU")
    options = parser.parse_args()
    device = jax.devices(options.platform)[0]
    kind = device.device_kind
    report(
        (measure(size, device) for size in options.rows),
        [
            "Rows, by 50",
            "MLE, CPU",
            f"MLE, {kind}",
            "Posterior, CPU",
            f"Posterior, {kind}",
            "Bambi",
        ],
        ["jax", "pymc", "bambi", "numpyro"],
        "gpu.md" if options.platform == "gpu" else None,
    )
