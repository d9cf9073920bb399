"""A GPU against two CPU cores, and against Bambi's NumPyro sampler on that GPU."""

import argparse

import jax
from threadpoolctl import threadpool_limits

import probreg as pr
from analyses.bench import bambi_peer, workloads
from analyses.bench.posterior import AGREEMENT, gap_in_sds, rate, worst_ess
from analyses.bench.timing import duration, figure, report, timed

# Rows, numeric columns and classes, and the posterior's peers that finish in a few minutes.
CASES = {
    "100,000 × 50": ((10**5, 42, 2), ("cpu", "bambi")),
    "1,000,000 × 50": ((10**6, 42, 2), ("cpu", "bambi")),
    "10,000,000 × 50": ((10**7, 42, 2), ()),
    "200,000 × 30, 8 classes": ((200_000, 22, 8), ("cpu",)),
}


def data(name):
    return workloads.simulated(*CASES[name][0], factors=(4, 6))


def by_bambi(name):
    frame, formula = data(name)
    return bambi_peer.measure("NumPyro, vectorised", workloads.standardised(frame), formula)


def measure(name, device, bambi):
    frame, formula = data(name)

    def mle(on):
        return lambda: pr.Model(formula, frame, device=on).mle().coefficients()

    def posterior(on):
        return lambda: pr.Model(formula, frame, device=on).posterior(seed=1).coefficients()

    first, drawn = timed(posterior(device), most=1), timed(posterior(device), 10, 3)
    fitted, speed = timed(mle(device), 10, 3), worst_ess(drawn.result) / drawn.seconds
    with threadpool_limits(2):
        on_cpu = timed(mle("cpu"), 2, 3)
        sampled = timed(posterior("cpu"), most=1) if "cpu" in CASES[name][1] else None
    gaps = (on_cpu.result.estimate - fitted.result.estimate) / on_cpu.result.std_error
    if gaps.abs().max() > 1e-4:
        raise SystemExit(f"{name}: the two devices disagree.")
    if bambi and gap_in_sds(drawn.result, frame, bambi["means"]) > AGREEMENT:
        raise SystemExit(f"{name}: Bambi's posterior disagrees.")

    def beside(seconds, ess):
        return f"{rate(seconds, ess)}: {figure(speed * seconds / ess)}×"

    return (
        name,
        f"{duration(fitted.seconds)}; {duration(on_cpu.seconds)} on two cores",
        f"{duration(drawn.seconds)}, {rate(1, speed)}",
        duration(first.seconds),
        beside(sampled.seconds, worst_ess(sampled.result)) if sampled else "",
        beside(bambi["seconds"], bambi["ess"]) if bambi else "",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, help="print only these, counting from 0")
    parser.add_argument("--platform", default="gpu", help="cpu tries the script without a GPU")
    parser.add_argument("--without-bambi", action="store_true")
    options = parser.parse_args()
    names = [list(CASES)[position] for position in options.cases] or list(CASES)
    # Bambi's processes go first, since JAX takes most of the card once this one uses it.
    peers = {n: by_bambi(n) for n in names if "bambi" in CASES[n][1] and not options.without_bambi}
    device = jax.devices(options.platform)[0]
    # Imports are no part of a first call's compilation.
    timed(lambda: pr.Model(*workloads.election("vote")[::-1], device=device).posterior(), most=1)
    is_whole = options.platform == "gpu" and not options.cases and not options.without_bambi
    report(
        (measure(name, device, peers.get(name)) for name in names),
        [
            f"On one {device.device_kind}",
            "MLE",
            "Posterior",
            "Its first call",
            "Two cores",
            "Bambi",
        ],
        ["numpy", "jax", "pymc", "bambi", "numpyro"],
        "gpu.md" if is_whole else None,
    )
