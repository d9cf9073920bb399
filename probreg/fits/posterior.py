"""The full posterior, as draws."""

import copy
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.errors import DataError, check_choice, warn
from probreg.fits.base import Fit
from probreg.fits.predictive_check import PredictiveCheck
from probreg.fits.training import Training
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.record import MORE_DRAWS, NARROWER_PRIOR, Run
from probreg.inference.sampling.variables import SLOPE_SD
from probreg.limits import check_dense
from probreg.priors.groups import ScalesPrior
from probreg.priors.spec import Prior
from probreg.report.slope_sd import slope_sd_facts, slope_sd_table
from probreg.results.checks import predictive
from probreg.results.checks.arviz_groups import add_groups
from probreg.results.checks.loo import LeaveOneOut, cross_validate
from probreg.results.checks.loo_groups import POINTS, cross_validate_groups
from probreg.results.checks.sensitivity import grouped_sensitivity, prior_sensitivity
from probreg.results.description import Description, Note
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import EffectDraws, GroupEstimates
from probreg.results.idata import make_idata
from probreg.results.record import FitRecord
from probreg.results.uncertainty import Draws

# LOO visits every row for every draw. Past this many visits it is saved only if already known.
_MOST_LOGITS_FOR_SAVED_LOO = 10_000_000
# Quadrature nodes for a grouped model's log-likelihood, by the dimensions of its integral.
_NODES = {1: 75, 2: 21, None: 1}


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorFit(Fit):
    """Draws from the posterior. `loglik` is the log-likelihood at the posterior mean.

    With groups it is the marginal one, as for `mle()`.
    """

    method = "posterior"

    @cached_property
    def idata(self) -> Any:
        """ArviZ data. `idata.posterior["beta"]` is (chain, draw, outcome, term), in data units.

        An ordered outcome has the slopes in `beta`, and `cutpoints` as (chain, draw, between).
        Groups add `group_sd`, any `group_correlation`, and for a factor g, `effect_g` as (chain,
        draw, effect_g_level, effect_g_term, group_outcome). A learned sd is `slope_sd`.
        """
        return self._new_idata()

    def slope_sd(self, level: float = 0.95) -> pd.DataFrame:
        """Under `ScaledNormal(sd="learn")`, one row of sd, lower, upper. `sd` is the median."""
        return slope_sd_table(self._prior, level)

    def loo(self) -> Any:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling, as ELPDData.

        It leaves out one observation at a time, also where rows carry counts. With trials that is
        a row as given, scored by its binomial probability, and with sets a whole set. A higher
        `elpd` predicts better. `arviz_stats.compare({"a": a.loo(), "b": b.loo()})` ranks fits of
        the same rows. On Dask, or past 20 million counted observations, it has no pointwise values.

        A row of high leverage or high Pareto k is refitted without it. `pareto_k.refitted` marks
        those, and `pareto_k.unreliable` any that could not be, which a warning counts.

        With groups it predicts a new observation of a known group. Where a row says much about
        its group, that group's effects are integrated out, in place of a refit.
        """
        if problem := self._loo.problem:
            warn(problem)
        return self._loo.to_arviz()

    def prior_sensitivity(self) -> pd.DataFrame:
        """Columns: outcome, term, prior, likelihood, diagnosis.

        `prior` and `likelihood` measure how far a coefficient's posterior moves when each is
        made slightly stronger or weaker (ArviZ's power-scaling). A `prior` of 0.05 or more
        means that the estimate depends on the prior. With groups, the prior includes that on their
        sds and correlations, which have rows of their own.
        """
        target = LogPosterior.of(self._rows("prior_sensitivity()").likelihood(), self._prior)
        if self._on_scales is None:
            return prior_sensitivity(self._estimates, target)
        return grouped_sensitivity(self._draws, target.prior, self._on_scales, self._design())

    def predictive_check(
        self,
        kind: str = "posterior",
        by: str | None = None,
        seed: int | None = None,
        level: float = 0.95,
    ) -> PredictiveCheck:
        """Each class's observed share against its shares in simulated outcomes of the same rows.

        `kind` is "posterior" or "prior". `by` names a column of groups, in the formula or not.
        Group-level effects are each row's own, or for the prior are drawn from it.
        """
        check_choice("kind", kind, ["posterior", "prior"])
        design, rng = self._design("predictive_check()"), predictive.generator(seed)
        draws = self._draws if kind == "posterior" else self._estimates
        if kind == "prior":
            draws = predictive.prior_draws(self._prior, self._on_scales, draws, rng)
        table = predictive.share_table(draws, design, by, level, rng)
        return PredictiveCheck(table, kind, by, level, len(draws.uncertainty.vectors), self._schema)

    def to_arviz(self, seed: int | None = None) -> Any:
        """`idata` with the groups that ArviZ's own checks and plots need.

        It adds log_likelihood, log_prior (up to a constant), prior, prior_predictive,
        posterior_predictive and observed_data. The outcome is `y`, a position in `classes`, for
        each observation: a row with a count of 3 appears three times. With trials it is a count of
        events. With sets, the log-likelihood is by set and `y` by `member`, a row of a set.
        With groups it is given each draw's effects, so for small groups use this fit's `loo()`.
        """
        design, idata = self._design("to_arviz()"), self._new_idata()
        rng = predictive.generator(seed)
        add_groups(idata, self._draws, self._prior, self._on_scales, design, rng)
        return idata

    @property
    def _on_scales(self) -> ScalesPrior | None:
        if self._estimates.groups is None:
            return None
        return ScalesPrior(self._groups.scales, np.array(self._record.findings["group_prior"]))

    @property
    def _has_effects(self) -> bool:
        """False if it has groups and was saved without their effects."""
        return self._estimates.groups is None or self._groups.effects is not None

    @property
    def _draws(self) -> Estimates:
        """All that the training rows' logits take."""
        if not self._has_effects:
            raise DataError(
                "This check needs the draws of each group's effects, and the fit was saved without "
                "them. Save it with save(path, group_effects=True), or fit it again."
            )
        return self._estimates

    @property
    def _run(self) -> Run:
        assert self._record.run is not None
        return self._record.run

    @property
    def _mixing(self) -> tuple[float, float]:
        """The largest R-hat and the fewest effective draws, with the groups' sds and effects."""
        run = self._run
        own = run.r_hat.max(), min(run.ess_bulk.min(), run.ess_tail.min())
        return self._record.findings.get("mixing", own)

    @property
    def _logits_in_a_pass(self) -> int:
        """For every row under every draw."""
        draws, schema = len(self._estimates.uncertainty.vectors), self._schema
        return draws * schema.shape[0] * schema.n_rows * (POINTS if schema.groups else 1)

    @cached_property
    def _loo(self) -> LeaveOneOut:
        design, draws, chains = self._design("loo()"), self._draws, len(self._run.theta)
        if draws.groups is None:
            loo = cross_validate(draws, chains, self._prior, design)
        else:
            loo = cross_validate_groups(draws, chains, design)
        self._record.findings.update(elpd=(loo.elpd, loo.se), loo_problem=loo.problem)
        return loo

    @property
    def _knows_loo(self) -> bool:
        return "elpd" in self._record.findings

    def _loo_summary(self) -> tuple[float, float, str | None]:
        """The estimate, its standard error and any problem, which a saved fit may hold."""
        elpd, se = self._finding("elpd", lambda: (self._loo.elpd, self._loo.se))
        return elpd, se, self._record.findings.get("loo_problem")

    def _work_out_findings(self) -> None:
        super()._work_out_findings()
        if self._has_effects and self._logits_in_a_pass <= _MOST_LOGITS_FOR_SAVED_LOO:
            self._loo_summary()

    def _new_idata(self) -> Any:
        idata = make_idata(self._estimates, len(self._run.theta), self._run.stats)
        if (learned := self._prior.learned) is not None:
            idata.posterior[SLOPE_SD] = idata.sample_stats["lp"].copy(data=np.array(learned.draws))
        return idata

    def _columns(
        self, level: float, interval: str | None, rebase: Array | None
    ) -> dict[str, Array]:
        run = self._run
        diagnostics = {"r_hat": run.r_hat, "ess_bulk": run.ess_bulk, "ess_tail": run.ess_tail}
        return super()._columns(level, interval, rebase) | diagnostics

    def _fit_again(self, training: Training) -> "PosteriorFit":
        """Seeded by these draws, so that one fit always gives the same table."""
        theta, prior = self._run.theta, self._prior_for(training)
        seed = zlib.crc32(theta[0, 0].tobytes())
        return fit_posterior(training, prior, draws=theta.shape[1], chains=len(theta), seed=seed)

    def _describe(self) -> Description:
        run = self._run
        (chains, draws), (r_hat, fewest) = run.theta.shape[:2], self._mixing
        notes = filter(None, (*run.problems, self._prior.caution))
        return Description(
            title="Posterior",
            interval="equal-tail credible",
            how=run.description,
            prior=self._prior.description,
            facts=(
                *slope_sd_facts(self._prior),
                ("Draws", f"{chains} × {draws:,}"),
                ("Largest R-hat", f"{r_hat:.3f}"),
                ("Fewest effective draws", f"{fewest:,.0f}"),
            ),
            notes=tuple(Note.from_text(note, MORE_DRAWS, NARROWER_PRIOR) for note in notes),
        )


def fit_posterior(training: Training, prior: Prior, **settings: Any) -> PosteriorFit:
    from probreg.inference.sampling.run import sample_posterior

    check_dense(training.schema.size, "a posterior")
    stated = {"prior": copy.copy(prior)}
    if training.schema.groups:
        return PosteriorFit(_with_groups(training, prior, settings), training, _settings=stated)
    target = training.log_posterior(prior)
    resolved, findings = target.stated, {}
    if resolved.learned:
        from probreg.inference.sampling.learned.run import sample_learned

        run, resolved, findings["mixing"] = sample_learned(target, training.design(), **settings)
    else:
        run = sample_posterior(target, training.design(), **settings)
    estimates = _estimates(target, run)
    loglik = float(target.likelihood.value(estimates.uncertainty.theta))
    record = FitRecord("posterior", estimates, loglik, prior=resolved, run=run, findings=findings)
    return PosteriorFit(record, training, _settings=stated)


def _estimates(target: LogPosterior, run: Run) -> Estimates:
    draws = Draws(run.theta.reshape(-1, target.likelihood.size))
    return Estimates(target.likelihood.parameters.regularised(), draws)


def _with_groups(training: Training, prior: Prior, settings: dict[str, Any]) -> FitRecord:
    from probreg.inference.sampling.grouped.run import sample_grouped

    target, on_scales = training.grouped_prior(prior)
    run, found = sample_grouped(target, training.design(), on_scales, **settings)
    both = Draws(np.concatenate(np.concatenate([run.theta, found.entries], axis=-1)))
    effects = EffectDraws(tuple(each.reshape(-1, *each.shape[2:]) for each in found.effects))
    groups = GroupEstimates(on_scales.scales, both, effects)
    estimates = replace(_estimates(target, run), groups=groups)
    marginal = replace(training.marginal(), parameters=estimates.parameters)
    loglik = marginal.with_nodes(_NODES[marginal.dimensions]).evaluate(both.theta).value
    findings = {"mixing": found.mixing, "group_prior": tuple(on_scales.sds.tolist())}
    return FitRecord(
        "posterior", estimates, loglik, prior=target.stated, run=run, findings=findings
    )
