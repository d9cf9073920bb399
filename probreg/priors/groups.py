"""The prior on the group effects' sds and correlations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.errors import check_choice, names_its_keywords
from probreg.predictors.group_scales import GroupScales
from probreg.priors.spec import DEFAULT_SD, positive_number

LKJ_SHAPE = 2.0
# A correlation matrix with a smaller eigenvalue may have no Cholesky factor in float64.
_SINGULAR = 1e-14


@names_its_keywords
@dataclass(frozen=True)
class HalfNormal:
    """The positive half of Normal(0, sd), as the prior on a grouping factor's sds.

    They are in log-odds. A slope's is per contrast, as in `ScaledNormal`.
    """

    sd: float = DEFAULT_SD

    def __post_init__(self) -> None:
        object.__setattr__(self, "sd", positive_number("sd", self.sd))


@dataclass(frozen=True, eq=False)
class ScalesPrior:
    """Half-Normal sds and LKJ correlations, as a density in phi = (log σ, atanh ρ).

    `sds` has the half-Normal's scale for each term.
    """

    scales: GroupScales
    sds: Array

    @classmethod
    def of(
        cls, scales: GroupScales, stated: Mapping[str, HalfNormal] | None = None
    ) -> "ScalesPrior":
        """`stated` replaces the default for the factors that it names."""
        stated = stated or {}
        for name in stated:
            check_choice("grouping factor", name, [factor.name for factor in scales.factors])
        return cls(scales, np.array([stated.get(f, HalfNormal()).sd for f, _ in scales.names]))

    @property
    def description(self) -> str:
        by_factor = {name: sd for (name, _), sd in zip(self.scales.names, self.sds, strict=True)}
        clauses = [
            f"HalfNormal({sd:.4g}) on the group sds of {name}" for name, sd in by_factor.items()
        ]
        if len(set(self.sds)) == 1:
            clauses = [f"HalfNormal({self.sds[0]:.4g}) on each group sd"]
        return "; ".join(clauses + ["LKJ(2) on their correlations"] * bool(self.scales.pairs.size))

    def value(self, phi: Array) -> Array:
        """The log density up to a constant. It is -inf where no matrix has these correlations."""
        log_sds = phi[..., : len(self.sds)]
        # The Jacobians are σ and 1 - ρ².
        value = (log_sds - (np.exp(log_sds) / self.sds) ** 2 / 2).sum(axis=-1)
        if not self.scales.pairs.size:
            return value
        spectrum = np.linalg.eigvalsh(np.nan_to_num(self.scales.correlation_matrix(phi), nan=1))
        with np.errstate(divide="ignore", invalid="ignore"):
            value += (LKJ_SHAPE - 1) * np.log(spectrum).sum(axis=-1)
            value += np.log1p(-(np.tanh(phi[..., len(self.sds) :]) ** 2)).sum(axis=-1)
        return np.where(spectrum[..., 0] > _SINGULAR, value, -np.inf)

    def log_density(self, entries: Array) -> Array:
        """For draws, as it is stated: in the sds and correlations, and up to a constant."""
        root = self.scales.root(entries)
        sds = np.linalg.norm(root, axis=-1)
        log_determinant = 2 * np.log(np.abs(entries[..., : len(self.sds)]) / sds).sum(axis=-1)
        return (LKJ_SHAPE - 1) * log_determinant - ((sds / self.sds) ** 2).sum(axis=-1) / 2

    @property
    def partial_shapes(self) -> Array:
        """LKJ's partial correlations are independent Betas (Lewandowski and others 2009)."""
        first = self.scales.pairs[0]
        return LKJ_SHAPE + (np.bincount(first)[first] - 1) / 2

    def root(self, sds: Any, partials: Any, xp: Any = np) -> Any:
        """Along a row, each partial correlation takes its share of the variance that is left."""
        scales = self.scales
        below = xp.tensordot(partials, scales.root(np.eye(scales.size))[scales.n_terms :], 1)
        logs = xp.log1p(-(below**2)) / 2
        return sds[..., None] * (below + np.eye(scales.n_terms)) * xp.exp(logs.cumsum(-1) - logs)

    def draw_roots(self, count: int, rng: np.random.Generator) -> Array:
        sds, shapes = np.abs(rng.normal(0, self.sds, (count, len(self.sds)))), self.partial_shapes
        return self.root(sds, 2 * rng.beta(shapes, shapes, (count, len(shapes))) - 1)

    def gradient(self, phi: Array) -> Array:
        log_sds, correlations = phi[: len(self.sds)], np.tanh(phi[len(self.sds) :])
        inverse = np.linalg.inv(self.scales.correlation_matrix(phi))[tuple(self.scales.pairs)]
        by_pair = 2 * (LKJ_SHAPE - 1) * inverse * (1 - correlations**2) - 2 * correlations
        return np.append(1 - (np.exp(log_sds) / self.sds) ** 2, by_pair)


def split_prior(prior: Any, scales: GroupScales) -> tuple[Any, ScalesPrior]:
    """What a user states, as its part for the coefficients and its part for the groups."""
    if isinstance(prior, HalfNormal):
        prior = {factor.name: prior for factor in scales.factors}
    if not isinstance(prior, Mapping):
        return prior, ScalesPrior.of(scales)
    stated = {key: each for key, each in prior.items() if isinstance(each, HalfNormal)}
    others = {key: each for key, each in prior.items() if key not in stated}
    return others, ScalesPrior.of(scales, stated)
