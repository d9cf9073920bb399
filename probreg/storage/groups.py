"""The groups' part of a saved fit. Theta is stored once, with the estimates or the run."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from probreg.inference.marginal.effects import GroupEffects
from probreg.likelihood.grouped.block import loading
from probreg.predictors.group_scales import GroupScales
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import EffectDraws, GroupEstimates, Integration, Modes
from probreg.results.uncertainty import DeltaMethod, Draws
from probreg.storage import codecs
from probreg.storage.codecs import ARRAY, COUNT, FLAG, NUMBER, optional, record, require
from probreg.storage.shapes import check_shape


def _covariance(groups: GroupEstimates) -> Any:
    joint: Any = groups.uncertainty
    return None if isinstance(joint, Draws) else joint.covariance[-groups.scales.size :]


_SPARSE = record(dict, data=ARRAY, indices=ARRAY, indptr=ARRAY)
_MODES = record(
    dict,
    modes=(lambda own: own.effects.modes, ARRAY),
    jacobian=(lambda own: own.effects.jacobian, ARRAY),
    explained=(lambda own: own.effects.explained, _SPARSE),
)
GROUPS = record(
    dict,
    scales=record(dict, centre=ARRAY, contrast=ARRAY, transform=ARRAY, typical=ARRAY),
    entries=ARRAY,
    covariance=(_covariance, optional(ARRAY)),
    effects=optional(
        codecs.one_of(
            lambda effects: "modes" if isinstance(effects, Modes) else "draws",
            modes=_MODES,
            draws=record(dict, by_factor=codecs.tuple_of(ARRAY)),
        )
    ),
)
INTEGRATION = record(
    Integration,
    nodes=COUNT,
    is_exact=FLAG,
    loglik_error=optional(NUMBER),
    standard_errors=optional(NUMBER),
    is_identified=FLAG,
)


def with_groups(fixed: Estimates, saved: dict[str, Any] | None) -> Estimates:
    """`saved` is what GROUPS read."""
    groupings, uncertainty = fixed.schema.groups, fixed.uncertainty
    require((saved is None) == (not groupings), "its groups and their estimates do not match")
    if saved is None:
        return fixed
    count = sum(len(each.factor.terms) for each in groupings)
    for name, array in saved["scales"].items():
        check_shape(name, array, *[count] * (1 + (name == "transform")))
    scales = GroupScales(tuple(each.factor for each in groupings), **saved["scales"])
    check_shape("entries", saved["entries"], len(uncertainty.vectors), scales.size)
    vectors = np.hstack([uncertainty.vectors, saved["entries"]])
    if isinstance(uncertainty, Draws):
        groups = GroupEstimates(scales, Draws(vectors))
    else:
        below = np.asarray(saved["covariance"])
        check_shape("the groups' covariance", below, scales.size, vectors.shape[1])
        above = np.hstack([np.asarray(uncertainty.covariance), below[:, : -scales.size].T])
        joint = DeltaMethod(vectors[0], np.vstack([above, below]), uncertainty.df)
        groups = GroupEstimates(scales, joint)
    if (own := saved["effects"]) is not None:
        require(all(each.levels for each in groupings), "its group effects lack their labels")
        read: Any = _draws if isinstance(uncertainty, Draws) else _modes
        groups = replace(groups, effects=read(fixed, groups, **own))
    return replace(fixed, groups=groups)


def _modes(
    fixed: Estimates, groups: GroupEstimates, modes: Any, jacobian: Any, explained: Any
) -> Modes:
    scales, to_logits = groups.scales, loading(fixed.parameters)
    size = to_logits.shape[1] * sum(len(each.terms) * each.n_levels for each in scales.factors)
    check_shape("modes", modes, size)
    check_shape("jacobian", jacobian, len(groups.uncertainty.theta), size)
    matrix = sparse.csr_array(tuple(explained.values()), shape=(size, size))
    matrix.check_format(full_check=True)
    root = scales.root(groups.entries[0])
    return Modes(GroupEffects(scales, to_logits, root, modes, jacobian, matrix))


def _draws(fixed: Estimates, groups: GroupEstimates, by_factor: Any) -> EffectDraws:
    draws, logits = len(fixed.uncertainty.vectors), fixed.schema.shape[0]
    for factor, effects in zip(groups.scales.factors, by_factor, strict=True):
        check_shape("effects", effects, draws, factor.n_levels, len(factor.terms), None)
        allowed = (logits, 1) if fixed.schema.ordinal else (logits,)
        require(effects.shape[3] in allowed, f"effects has the shape {effects.shape}")
    return EffectDraws(by_factor)
