"""The centres and scales of the working columns."""

import numpy as np

from probreg.predictors.basis import Basis


def test_a_rare_column_has_the_scale_of_its_few_values():
    x = np.random.default_rng(0).normal(size=(1_000, 2))
    x[:, 1] = 0
    x[[3, 501, 999], 1] = 2.0**30
    assert Basis.of(x, intercept=True).scale[1] == 2.0**30
