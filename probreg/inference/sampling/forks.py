"""A chain that mixes quickly can fork, and its forks' draws be joined end to end.

In a small model a step for 32 chains takes little longer than one for 4. Each fork is a Markov
chain that starts in the posterior. They are the subchains of Margossian and others (2024).
"""

import numpy as np

from probreg.array_types import Array

# With this many effective draws for each one, forks forget their common start in a few draws.
_LEAST_EFFICIENCY, DRAWS_TO_PART = 0.2, 4
_SHORTEST_FORK, _MOST_CHAINS = 100, 32
# For all the chains together. More would leave the cache.
_MOST_NUMBERS = 200_000


def efficiency_of(draws: Array) -> float:
    """The worst quantity's effective draws for each one, from its first autocorrelation.

    `draws` is (draws, chains, quantities).
    """
    jumps = np.square(np.diff(draws, axis=0)).mean(axis=(0, 1)) / draws.var(axis=(0, 1)) / 2
    return float(np.fmax((jumps / (2 - np.minimum(jumps, 1))).min(), 1e-3))


def fork_count(efficiency: float, logits: int, shape: tuple[int, ...], draws: int) -> int:
    """For each chain. `logits` counts those of all rows, and `shape` is (chains, unknowns)."""
    if efficiency < _LEAST_EFFICIENCY:
        return 1
    most_chains = min(_MOST_CHAINS, _MOST_NUMBERS // (logits + 2 * shape[1]))
    return max(1, min(most_chains // shape[0], draws // _SHORTEST_FORK))
