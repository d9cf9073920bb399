"""The plain data of a fit: all that is saved, and all that a summary is made from."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.inference.sampling.record import Run
from probreg.predictors.basis import Basis
from probreg.priors.gaussian import GaussianPrior
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import Integration


class SurveySize(NamedTuple):
    """Of the whole design. `single` counts the strata of one PSU that needed a rule."""

    rows: int
    df: float
    strata: int = 0
    psus: int = 0
    single: int = 0


class Sandwich(NamedTuple):
    """The kind of sandwich errors. Clusters may come from a named `column`."""

    kind: Literal["robust", "clustered", "survey"]
    column: str | None = None
    clusters: int | None = None
    survey: SurveySize | None = None


class Descent(NamedTuple):
    """How gradient descent went. `basis` marks the aliased terms, which tables leave out."""

    basis: Basis
    losses: Array
    weights: Array
    status: str
    steps: str


@dataclass(frozen=True, eq=False)
class FitRecord:
    """The two dicts gain what takes the rows to work out, so that a saved fit still has it.

    `profiles` holds profile limits, their p-values and the null model's log-likelihood. `findings`
    holds fingerprints and checks' results.
    """

    method: str
    estimates: Estimates
    loglik: float
    sandwich: Sandwich | None = None
    prior: GaussianPrior | None = None
    run: Run | None = None
    descent: Descent | None = None
    integration: Integration | None = None
    profiles: dict[str, Array] = field(default_factory=dict)
    findings: dict[str, Any] = field(default_factory=dict)

    @property
    def schema(self) -> Schema:
        return self.estimates.schema


def profile_keys(level: float, rebase: Array | None) -> tuple[str, str]:
    """Those in `profiles` of the coefficients' limits and of their p-values."""
    against = "" if rebase is None else f" against class {rebase[0].argmin() + 1}"
    return f"profile at {float(level)}{against}", f"p_value{against}"


class OneVsRestRecord(NamedTuple):
    """A fit for each class of `schema`. `loglik` is of their normalised probabilities."""

    schema: Schema
    fits: tuple[FitRecord, ...]
    loglik: float


class PooledRecord(NamedTuple):
    """The fit to each imputed data set."""

    fits: tuple[FitRecord, ...]


# A comparison is its fits, by name.
Saved = FitRecord | OneVsRestRecord | PooledRecord | dict[str, FitRecord | PooledRecord]
