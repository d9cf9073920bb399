"""The training rows that a model and its fits share."""

from typing import Any

from probreg.backends.device import Device
from probreg.data.design import Design
from probreg.errors import DataError
from probreg.inference.mode import LogPosterior
from probreg.likelihood.likelihood import Likelihood
from probreg.predictors.basis import Basis
from probreg.priors.resolve import resolve_prior
from probreg.priors.spec import Prior


class Training:
    """A design, and its likelihood once a fit needs it. A loaded fit brings its own `basis`."""

    def __init__(self, design: Design, device: Any = "cpu", basis: Basis | None = None) -> None:
        self.schema, self.device = design.schema, Device.of(device)
        if self.device is not None and not design.inputs.is_local:
            raise DataError(
                "A Dask frame is fitted on its workers' CPUs. Leave device= out, or pass the "
                "frame's .compute()."
            )
        self._design, self._basis = design, basis
        self._likelihood: Likelihood | None = None

    def design(self) -> Design:
        """Checks that uncopied rows are as they were, so call it once for each job."""
        self._design.check_unchanged()
        return self._design

    def likelihood(self) -> Likelihood:
        design = self.design()
        if self._likelihood is None:
            self._likelihood = Likelihood.of(design, self._basis).on(self.device)
            self._basis = self._likelihood.parameters.basis
        return self._likelihood

    def against_the_rest(self, position: int, basis: Basis | None = None) -> "Training":
        return Training(self.design().against_the_rest(position), self.device, basis)

    def log_posterior(self, prior: Prior) -> LogPosterior:
        if self.schema.sampling_weights is not None:
            raise DataError(
                "A prior needs a true likelihood, and one with sampling_weights= is not: the "
                "intervals would ignore the survey design. Use mle(), which gives sandwich "
                "errors, or weights= if these are counts of rows."
            )
        return LogPosterior.of(self.likelihood(), resolve_prior(prior, self._design))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_likelihood": None}
