"""What a fit knows of its group-level effects."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from probreg.predictors.group_scales import GroupScales
from probreg.results.uncertainty import Uncertainty


@dataclass(frozen=True, eq=False)
class GroupEstimates:
    """`uncertainty` is of one vector: theta, and then the entries of the `scales`.

    `effects` has each group's own, if they are at hand.
    """

    scales: GroupScales
    uncertainty: Uncertainty
    effects: Any = None


class Integration(NamedTuple):
    """How a point fit integrated over the groups: by `nodes` in each dimension, 1 being Laplace's.

    An inexact rule may miss the log-likelihood by about `loglik_error`, and the estimates by
    about `standard_errors`. `is_identified` is false if other sds fit equally well.
    """

    nodes: int
    is_exact: bool
    loglik_error: float | None
    standard_errors: float | None
    is_identified: bool
