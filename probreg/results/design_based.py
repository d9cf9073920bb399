"""The uncertainty of a survey's fit: by linearisation, or from replicate weights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.input_rows import InputRows
from probreg.errors import DataError
from probreg.inference.variance.replicates import refit_replicates
from probreg.inference.variance.sandwich import RowScores
from probreg.inference.variance.strata import Strata
from probreg.results.record import SurveySize
from probreg.results.uncertainty import DeltaMethod

# A file holds either kind as a plain DeltaMethod: the rest would tell of single PSUs.


@dataclass(frozen=True, eq=False, kw_only=True)
class Linearisation(DeltaMethod):
    """The covariance is that of the total of the rows' influences (Binder 1983)."""

    strata: Strata
    scores: RowScores

    def influences(self, rows: InputRows, codes: Array, count: int) -> Array:
        return self.scores.sums(rows, codes, count) @ self.scores.mle.covariance


@dataclass(frozen=True, eq=False, kw_only=True)
class Replicates(DeltaMethod):
    """`refits` has theta under each set of replicate weights."""

    refits: Array


class DesignBased(NamedTuple):
    """`psu_scores` has the total score of each PSU with fitted rows, if the design names PSUs."""

    uncertainty: Linearisation | Replicates
    size: SurveySize
    psu_scores: Array | None = None


def design_based(design: Design, scores: RowScores) -> DesignBased:
    plan, parameters, mle = design.schema.survey, scores.parameters, scores.mle
    assert plan is not None
    n_rows = sum(design.inputs.collect(len))
    if plan.scale:
        refits, rank = refit_replicates(design, scores)
        covariance, df = replicate_spread(refits - mle.theta, plan.scale), _df(plan.df, rank - 1)
        replicates = Replicates(mle.theta, covariance, df, refits=refits)
        return DesignBased(replicates, SurveySize(n_rows, df))
    strata, by_psu = Strata.of(design), None
    df = _df(plan.df, strata.df)
    if strata.psus is None:
        spread = strata.covariance(design, scores.sums, parameters.size)
    else:
        by_psu = strata.by_psu(design, scores.sums, parameters.size)
        spread, by_psu = strata.spread(by_psu), by_psu[by_psu.any(axis=1)]
    covariance = mle.covariance @ spread @ mle.covariance
    size = SurveySize(n_rows, df, len(strata.sizes), int(strata.sizes.sum()), strata.n_single)
    kept = RowScores(parameters, mle)
    point = Linearisation(mle.theta, covariance, df, strata=strata, scores=kept)
    return DesignBased(point, size, by_psu)


def replicate_spread(deviations: Array, scale: tuple[float, ...]) -> Array:
    scaled = deviations * np.sqrt(scale)[:, None]
    return scaled.T @ scaled


def _df(stated: float | None, counted: int) -> float:
    if stated is None and counted < 1:
        raise DataError(
            "The design leaves no degrees of freedom: the fitted rows lie in one PSU of each "
            "stratum, or the replicate weights do not differ on them. Use a larger domain, or "
            "state df=."
        )
    return float(counted if stated is None else stated)
