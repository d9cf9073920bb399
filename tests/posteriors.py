"""A log posterior and its design, for the tests of the samplers."""

from probreg.data.design import Design
from probreg.data.options import Options
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.run import sample_posterior
from probreg.likelihood.likelihood import Likelihood
from probreg.priors.resolve import resolve_prior
from probreg.priors.spec import Normal


def independent(sd):
    """Normal(0, sd) on every coefficient, as a function of the terms."""
    return lambda terms: dict.fromkeys(terms, Normal(0, sd))


def posterior_of(formula, frame, prior=None, **options):
    return of_design(Design.from_formula(formula, frame, Options(**options), {}), prior)


def of_design(design, prior=None):
    prior = prior(design.schema.terms) if callable(prior) else prior
    return LogPosterior.of(Likelihood.of(design), resolve_prior(prior, design)), design


def sample(model, seed=1, **options):
    return sample_posterior(*model, seed=seed, **options)


def beta_of(model, run):
    parameters = model[0].likelihood.parameters
    return parameters.predictor.matrix(parameters.to_data_units(run.theta))
