"""A scikit-learn classifier that keeps its probreg fit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from probreg.array_types import Array
from probreg.data.frames.column import Column
from probreg.errors import DataError, MissingExtraError, check_choice, checks_keywords
from probreg.families.family import with_zero
from probreg.fits.base import Fit
from probreg.model import Model
from probreg.priors.spec import Prior
from probreg.results.quantities.coefficients import Coefficients

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import check_array, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise MissingExtraError.about("probreg.sklearn", "sklearn") from error

_WITH_PRIOR = ("map", "posterior")
_METHODS = (*_WITH_PRIOR, "mle", "firth")


class ProbregClassifier(ClassifierMixin, BaseEstimator):
    """Logistic, softmax or ordinal regression on numeric columns, dense or sparse.

    `method` is "map", "posterior", "mle" or "firth", and `prior` is for the first two. The
    default prior scales each column itself, so no scaler is needed. `draws`, `chains` and
    `random_state` are for "posterior".

    After `fit`, `fit_` is the probreg fit, with `odds_ratios()`, `summary()` and the rest.
    `coef_` and `intercept_` are laid out as in LogisticRegression: one row for two classes, and
    otherwise a row for each class, summing to zero. They are a posterior's means. An aliased
    column has 0, as in the model without it.

    `ordinal` is True, or the labels from lowest to highest, as in Model. `classes_` stays sorted,
    as scikit-learn's scorers assume, and `fit_.classes` has the order. With three or more classes,
    `coef_` is then one row, and `X @ coef_.T + intercept_` is the log-odds of being above each cut.
    """

    @checks_keywords
    def __init__(
        self,
        method: str = "map",
        prior: Prior = None,
        *,
        ordinal: Any = False,
        fit_intercept: bool = True,
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = None,
        device: Any = "cpu",
    ) -> None:
        self.method = method
        self.prior = prior
        self.ordinal = ordinal
        self.fit_intercept = fit_intercept
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        # scikit-learn's checks expect accuracy on classes that have no order.
        tags.classifier_tags.poor_score = self.ordinal is not False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "ProbregClassifier":
        """Whole weights count rows. Any others are sampling weights, which need method="mle"."""
        self._check_settings()
        outcome, ordinal = getattr(y, "name", None), self.ordinal
        declares_an_order = getattr(getattr(y, "dtype", None), "ordered", False)
        if declares_an_order and isinstance(ordinal, bool | np.bool_) and ordinal:
            # scikit-learn's checks turn y into an array, which has no order.
            ordinal = list(y.dtype.categories)
        X, y = validate_data(self, X, y, accept_sparse="csr")
        labels = _labels(y, "y" if outcome in (None, "") else str(outcome))
        if hasattr(self, "feature_names_in_"):
            X = _named(X, self.feature_names_in_)
        model = Model.from_arrays(
            X,
            labels,
            intercept=self.fit_intercept,
            ordinal=ordinal,
            device=self.device,
            **self._weights(sample_weight),
        )
        classes = np.array(model.classes, dtype=y.dtype)
        self._sorting = np.argsort(classes)
        self.classes_ = classes[self._sorting]
        self.fit_ = self._fitted(model)
        self.intercept_, self.coef_ = _intercepts_and_slopes(self.fit_, bool(self.fit_intercept))
        if self._is_binary and self._sorting[0]:
            self.intercept_, self.coef_ = -self.intercept_, -self.coef_
        return self

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`. A posterior averages probabilities over its draws."""
        return self._probabilities(self._checked(X))

    def predict_log_proba(self, X: Any) -> Array:
        X = self._checked(X)
        if not self._is_linear:
            return _log(self._probabilities(X))
        scores = self._linear_scores(X)
        return special.log_softmax(with_zero(scores.T).T if self._is_binary else scores, 1)

    def decision_function(self, X: Any) -> Array:
        """The log-odds for two classes, and otherwise a score for each class.

        They are `X @ coef_.T + intercept_`. For a posterior, an MLE with infinite or aliased
        terms, or three or more ordered classes, they come from `predict_proba` instead, so that
        the two always agree.
        """
        X = self._checked(X)
        if self._is_linear:
            scores = self._linear_scores(X)
            return scores[:, 0] if self._is_binary else scores
        logs = _log(self._probabilities(X))
        return logs[:, 1] - logs[:, 0] if self._is_binary else logs

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if self._is_binary else scores.argmax(axis=1)]

    def _check_settings(self) -> None:
        check_choice("method", self.method, _METHODS)
        if self.prior is not None and self.method not in _WITH_PRIOR:
            raise DataError(
                f"method={self.method!r} takes no prior. Use 'map' or 'posterior', or prior=None."
            )

    def _weights(self, sample_weight: Any) -> dict[str, Any]:
        """The keyword that Model takes them under, and their values."""
        if sample_weight is None:
            return {}
        weights = check_array(
            sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight"
        )
        if not weights.any():
            raise DataError("Every sample_weight is zero, so there are no rows to fit.")
        if np.allclose(weights, weights.round(), rtol=1e-9, atol=0):
            return {"weights": weights}
        if self.method != "mle":
            raise DataError(
                f"With method={self.method!r}, sample_weight must be whole counts of rows, because "
                "their scale sets the intervals. Use method='mle', which takes any weights and "
                "gives sandwich errors."
            )
        return {"sampling_weights": weights}

    def _fitted(self, model: Model) -> Fit:
        if self.method == "map":
            return model.map(self.prior)
        if self.method == "posterior":
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            return model.posterior(
                self.prior, draws=self.draws, chains=self.chains, seed=seed, progress=False
            )
        return model.mle() if self.method == "mle" else model.firth()

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "fit_")
        return validate_data(self, X, accept_sparse="csr", reset=False)

    @property
    def _is_binary(self) -> bool:
        return len(self.classes_) == 2

    @property
    def _is_linear(self) -> bool:
        estimates = self.fit_._estimates
        is_whole = estimates.separation is None and not estimates.parameters.basis.aliased
        is_softmax = self._is_binary or not estimates.schema.ordinal
        return is_whole and is_softmax and len(estimates.uncertainty.vectors) == 1

    def _linear_scores(self, X: Any) -> Array:
        return X @ self.coef_.T + self.intercept_

    def _probabilities(self, X: Any) -> Array:
        probabilities = self.fit_.predict_proba(X).to_numpy()[:, self._sorting]
        if undetermined := np.isnan(probabilities[:, 0]).sum():
            raise DataError(
                f"The training data do not determine the prediction for {undetermined:,} of these "
                "rows, because of infinite or aliased terms. Use method='map'."
            )
        return probabilities


def _labels(y: Array, name: str) -> Column:
    # Small whole numbers pass scikit-learn's check, which takes a tenth of a small fit's time.
    if y.dtype.kind not in "iub" or not 0 <= y.min() <= y.max() < 10:
        check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise DataError("A classifier needs rows of two or more classes, and y has one class.")
    return Column.declared(name, codes, classes)


def _named(X: Any, names: Array) -> pd.DataFrame:
    if not sparse.issparse(X):
        return pd.DataFrame(X, columns=names, copy=False)
    X = sparse.csc_matrix(X)
    column = pd.arrays.SparseArray.from_spmatrix
    return pd.DataFrame({name: column(X[:, [j]]) for j, name in enumerate(names)})


def _intercepts_and_slopes(fit: Fit, has_intercept: bool) -> tuple[Array, Array]:
    estimates, count = fit._estimates, len(fit.classes)
    parameters, is_ordinal = estimates.parameters, estimates.schema.ordinal
    # Each class against the average of them all.
    rebase = None if count == 2 or is_ordinal else np.eye(count)[:, 1:] - 1 / count
    coefficients = Coefficients(parameters, rebase)
    beta = coefficients.of(estimates.uncertainty.theta)
    if estimates.separation is not None:
        beta += estimates.limits(coefficients.contrasts())
    beta = parameters.predictor.matrix(beta) if rebase is None else beta.reshape(count, -1)
    beta = np.where(parameters.basis.identified, beta, 0)
    slopes = beta[: 1 if is_ordinal else None, int(has_intercept) :]
    return beta[:, 0] if has_intercept else np.zeros(len(beta)), slopes


def _log(probabilities: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
