"""The front door: one model, and every way to fit it."""

import sys
from collections import ChainMap
from typing import TYPE_CHECKING, Any

from probreg.data.design import Design, Options
from probreg.data.schema import Schema
from probreg.data.survey import Survey
from probreg.errors import DataError, check_count, names_its_keywords
from probreg.fits.data_access import HasData
from probreg.fits.training import Training
from probreg.priors.spec import Prior
from probreg.threads import blas_for

if TYPE_CHECKING:
    from probreg.fits.comparison import Comparison
    from probreg.fits.descent import DescentFit
    from probreg.fits.firth import FirthFit
    from probreg.fits.map import MAPFit
    from probreg.fits.mle import MLEFit
    from probreg.fits.one_vs_rest import OneVsRest
    from probreg.fits.posterior import PosteriorFit
    from probreg.validation import Validation


@names_its_keywords
class Model(HasData):
    """A logistic regression for two outcome labels, or a softmax regression for more.

    `data` is a pandas, polars, pyarrow or Dask frame. Rows with a missing value in a column
    that the model uses are dropped, and every summary counts them.

    `reference` is the baseline outcome: by default the first declared category that has rows,
    or else the first in sorted order. `weights` are whole counts of rows, `sampling_weights`
    weight a sample (for `mle()` only), and `offset` adds to the log-odds (not for softmax);
    each is a column's name or an array. `device` is "cpu", "gpu" or a `jax.Device`.

    With `trials`, the outcome counts events out of that many. `ordinal` is True, or the labels
    from lowest to highest, for a cumulative logit. `sets` labels matched sets or choices, for a
    conditional logit. `survey` is a `probreg.Survey`, for design-based errors from `mle()`.
    """

    _training: Training

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        reference: Any = None,
        weights: Any = None,
        sampling_weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        ordinal: Any = False,
        sets: Any = None,
        survey: Survey | None = None,
        device: Any = "cpu",
    ) -> None:
        # The caller's own functions and constants can be used in the formula.
        caller = sys._getframe(2)
        scope = ChainMap(dict(caller.f_locals), caller.f_globals)
        options = Options(
            reference, weights, sampling_weights, offset, trials, ordinal, sets, survey
        )
        self._training = Training(Design.from_formula(formula, data, options, scope), device)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        *,
        intercept: bool = True,
        reference: Any = None,
        weights: Any = None,
        sampling_weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        ordinal: Any = False,
        sets: Any = None,
        survey: Survey | None = None,
        device: Any = "cpu",
    ) -> "Model":
        """A model of an array, a frame or a SciPy sparse matrix. pandas `y` is matched by index.

        An array of over a million numbers is not copied. Editing it afterwards is an error
        at the next call that reads it.
        """
        options = Options(
            reference, weights, sampling_weights, offset, trials, ordinal, sets, survey
        )
        model = cls.__new__(cls)
        model._training = Training(Design.from_arrays(X, y, intercept, options), device)
        return model

    @property
    def _schema(self) -> Schema:
        return self._training.schema

    def __repr__(self) -> str:
        schema = self._schema
        return (
            f"<probreg.Model {schema.formula or 'from arrays'}: {len(schema.classes)} classes "
            f"(reference {schema.classes[0]!r}), {len(schema.terms):,} terms, "
            f"{schema.nobs:,} observations>"
        )

    def mle(
        self, *, robust: bool = False, cluster: Any = None, nodes: int | None = None
    ) -> "MLEFit":
        """Maximum likelihood. Separated terms are infinite and aliased ones NaN, with a warning.

        `robust` gives HC0 sandwich errors. `cluster` names a column of groups, and gives
        clustered errors with the factor G/(G-1) and t on G-1 degrees of freedom.

        Group-level effects are integrated out exactly where that is feasible, and otherwise by
        Laplace's approximation. `nodes` sets the quadrature's nodes, and 1 is Laplace's.
        """
        from probreg.fits.mle import fit_mle

        with blas_for(self._schema.size):
            if robust is not False or cluster is not None:
                self._training.without_groups("A sandwich error, from robust= or cluster=,")
            if self._schema.groups:
                from probreg.fits.grouped import fit_grouped_mle

                return fit_grouped_mle(self._training, nodes)
            _refuse_nodes(nodes)
            return fit_mle(self._training, robust, cluster)

    def map(self, prior: Prior = None, *, nodes: int | None = None) -> "MAPFit":
        """The posterior's mode, with Laplace intervals. `nodes` is as in `mle()`."""
        from probreg.fits.map import fit_map

        with blas_for(self._schema.size):
            if self._schema.groups:
                from probreg.fits.grouped import fit_grouped_map

                return fit_grouped_map(self._training, prior, nodes)
            _refuse_nodes(nodes)
            return fit_map(self._training, prior)

    def posterior(
        self,
        prior: Prior = None,
        *,
        draws: int = 1000,
        chains: int = 4,
        seed: int | None = None,
        sampler: str = "auto",
        progress: bool | None = None,
    ) -> "PosteriorFit":
        """The full posterior, by MCMC, with R-hat and effective sample sizes checked.

        With `sampler="auto"`, probreg computes the density and makes every move. `pm.sample`
        only calls probreg's step and stores the draws, in a model of placeholder variables.
        With `"nuts"`, PyMC computes the density and runs its own NUTS; on a JAX device, NumPyro
        runs NUTS on probreg's density. By default, progress shows for long runs in a terminal
        or a notebook.
        """
        from probreg.fits.posterior import fit_posterior

        return fit_posterior(
            self._training,
            prior,
            draws=draws,
            chains=chains,
            seed=seed,
            sampler=sampler,
            progress=progress,
        )

    def compare(self, prior: Prior = None, *, seed: int | None = None) -> "Comparison":
        """The three fits side by side, under the names "mle", "map" and "posterior"."""
        from probreg.fits.comparison import compare

        # The MAP goes first, so that a bad prior or sampling weights are refused at once.
        mode = self.map(prior)
        return compare(mle=self.mle(), map=mode, posterior=self.posterior(prior, seed=seed))

    def firth(self) -> "FirthFit":
        """Firth's bias-reduced fit, which is finite under separation."""
        from probreg.fits.firth import fit_firth

        with blas_for(self._schema.size):
            return fit_firth(self._training.without_groups("firth()"))

    def gradient_descent(
        self,
        *,
        learning_rate: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        standardize: bool = True,
        prior: Prior = None,
        seed: int | None = None,
    ) -> "DescentFit":
        """Gradient descent on the mean cross-entropy, from zero. `.losses` has each epoch's.

        With no arguments it chooses a safe step and runs to convergence. With
        `standardize=False`, a `learning_rate` and `epochs`, it is the textbook loop exactly.
        Here `prior=None` means no prior.
        """
        from probreg.fits.descent import fit_descent

        training = self._training.without_groups("gradient_descent()")
        return fit_descent(training, learning_rate, epochs, batch_size, standardize, prior, seed)

    def one_vs_rest(self) -> "OneVsRest":
        """A separate logistic regression of each class against all the others."""
        from probreg.fits.one_vs_rest import fit_one_vs_rest

        with blas_for(self._schema.size):
            return fit_one_vs_rest(self._training.without_groups("one_vs_rest()"))

    def validate(self) -> "Validation":
        """Check `mle()` on these data against statsmodels and against gradient descent.

        With group-level effects, the check is against integration by brute force.
        """
        from probreg.validation import validate

        return validate(self._training)

    def to_pymc(self, prior: Prior = None, *, observed: bool = True) -> Any:
        """A `pm.Model` to extend. It samples whitened coefficients; `beta` is in data units.

        With `observed=False` it has no outcome, so that you can write your own. It then holds
        `logits`, as (row, outcome), and each row's `labels` and `counts` as data.
        """
        from probreg.inference.sampling.grouped import pymc_model as grouped
        from probreg.inference.sampling.learned import pymc_model as learned
        from probreg.inference.sampling.pymc_model import to_pymc

        if self._schema.groups:
            target, on_scales = self._training.grouped_prior(prior)
            return grouped.to_pymc(target, self._training.design(), on_scales, observed)
        target = self._training.log_posterior(prior)
        build = learned.to_pymc if target.stated.learned else to_pymc
        return build(target, self._training.design(), observed)


def _refuse_nodes(nodes: Any) -> None:
    if nodes is not None:
        check_count("nodes", nodes)
        raise DataError("nodes= is for a formula with groups, such as (1 | g). Leave it out.")
