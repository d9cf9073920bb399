"""The training rows that a model and its fits share."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from probreg.backends.device import Device
from probreg.data.design import Design
from probreg.errors import DataError
from probreg.inference.mode import LogPosterior
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import MAX_DENSE_COEFFICIENTS
from probreg.predictors.basis import Basis
from probreg.priors.groups import ScalesPrior, split_prior
from probreg.priors.resolve import resolve_prior
from probreg.priors.spec import Prior

if TYPE_CHECKING:
    from probreg.inference.marginal.likelihood import MarginalLikelihood


class Training:
    """A design, and its likelihood once a fit needs it. A loaded fit brings its own `basis`."""

    def __init__(self, design: Design, device: Any = "cpu", basis: Basis | None = None) -> None:
        self.schema, self.device = design.schema, Device.of(device)
        if self.device is not None and not design.inputs.is_local:
            raise DataError(
                "A Dask frame is fitted on its workers' CPUs. Leave device= out, or pass the "
                "frame's .compute()."
            )
        if self.device is not None and self.schema.groups:
            raise DataError("A model with group-level effects runs on the CPU. Leave device= out.")
        self._design, self._basis = design, basis
        self._marginal: MarginalLikelihood | None = None
        self._likelihood: Likelihood | None = None

    def design(self) -> Design:
        """Checks that uncopied rows are as they were, so call it once for each job."""
        self._design.check_unchanged()
        return self._design

    def likelihood(self) -> Likelihood:
        return self.design_and_likelihood()[1]

    def design_and_likelihood(self) -> tuple[Design, Likelihood]:
        design = self.design()
        if self._likelihood is None:
            self._likelihood = Likelihood.of(design, self._basis).on(self.device)
            self._basis = self._likelihood.parameters.basis
        return design, self._likelihood

    def marginal(self) -> "MarginalLikelihood":
        """With group-level effects, their integral. `likelihood()` is then of the fixed part."""
        from probreg.inference.marginal.likelihood import MarginalLikelihood

        parameters = self.likelihood().parameters
        if self._marginal is None:
            self._marginal = MarginalLikelihood.of_source(parameters, self._design.observations)
        return self._marginal

    def grouped_prior(self, prior: Any) -> tuple[LogPosterior, ScalesPrior]:
        """The coefficients' posterior were there no groups, and the prior on the groups' scales."""
        on_coefficients, on_scales = split_prior(prior, self.marginal().scales)
        target = self.log_posterior(on_coefficients)
        words = f"{target.stated.description.removesuffix('.')}; {on_scales.description}."
        return replace(target, stated=replace(target.stated, description=words)), on_scales

    def without_groups(self, what: str) -> "Training":
        if self.schema.groups:
            raise DataError(
                f"{what} does not take group-level effects. Use mle(), map() or posterior(), or "
                "leave the group terms out of the formula."
            )
        return self

    def against_the_rest(self, position: int, basis: Basis | None = None) -> "Training":
        rest = Training(self.design().against_the_rest(position), self.device, basis)
        # Wider than this, the whole model's columns are not checked for collinearity.
        if basis is None and self.schema.size <= MAX_DENSE_COEFFICIENTS:
            rest._likelihood = self.likelihood().against_the_rest(position)
        return rest

    def log_posterior(self, prior: Prior) -> LogPosterior:
        if self.schema.sampling_weights is not None:
            raise DataError(
                f"A prior needs a true likelihood, and one with {self.schema.sampling_keyword} is "
                "not: the intervals would ignore the survey design. Use mle(), which gives "
                "sandwich errors, or weights= if these are counts of rows."
            )
        return LogPosterior.of(self.likelihood(), resolve_prior(prior, self._design))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_likelihood": None, "_marginal": None}
