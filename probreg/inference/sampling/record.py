"""What a run of a sampler leaves."""

from dataclasses import dataclass

from probreg.array_types import Array

# The advice with which a problem may end.
MORE_DRAWS = "Ask for more draws, or use a narrower prior."
NARROWER_PRIOR = "Use a narrower prior."


@dataclass(frozen=True, eq=False)
class Run:
    """`theta` is (chains, draws, parameters), in working coordinates.

    `sampler` is the key of the sampler that made the draws, and `description` says the same in a
    sentence. The diagnostics are those of the coefficients in the data's units. Each
    of `stats` is (chains, draws). `problems` is empty for a healthy run.
    """

    theta: Array
    sampler: str
    description: str
    r_hat: Array
    ess_bulk: Array
    ess_tail: Array
    stats: dict[str, Array]
    problems: tuple[str, ...]
