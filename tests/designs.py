"""Formulas of every kind, and the design matrices that probreg makes of them."""

import numpy as np
from scipy import sparse

from probreg.data.design import Design, Options

FORMULAS = [
    "1",
    "age + smoker + region",
    "age * region",
    "region:age",
    "0 + region + age",
    "0 + region:C(smoker)",
    "region:C(smoker)",
    "region * C(smoker) * dose",
    "region / age",
    "(age + dose + region) ** 2",
    "C(region, Treatment('south'))",
    "C(region, contr.treatment(base='north')) * age",
    "C(region, contr.sum)",
    "C(region, contr.helmert) + C(count, contr.poly)",
    "C(region, contr.diff) + C(count, contr.SAS)",
    "0 + C(region, contr.sum)",
    "C(region, {'a': [1, -1, 0], 'b': [0, 1, -1]})",
    "C(region, [[1, 0], [-1, 1], [0, -1]])",
    "C(region, levels=['south', 'east', 'north'])",
    "C(age > 50) + I(dose > 1)",
    "center(age) + scale(dose) + standardize(shift)",
    "scale(age, center=False) + scale(dose, ddof=0) + scale(shift, center=1, scale=2)",
    "center(np.log(dose)):region + I(center(age) ** 2)",
    "poly(age, 3)",
    "poly(age, degree=2, raw=True):region",
    "bs(age, df=5)",
    "bs(age, knots=[45, 55], degree=2) * smoker",
    "bs(age, df=5, include_intercept=True)",
    "0 + bs(age, df=5, include_intercept=True)",
    "bs(age, df=4, extrapolation='clip')",
    "0 + cr(age, df=4)",
    "cr(age, df=4, constraints='center')",
    "0 + cc(age, df=4)",
    "log(dose) + np.sqrt(dose) + {age * dose}",
    "np.where(region == 'east', age, 0)",
    "I((age > 50) & (dose < 1))",
    ".",
    ". - region",
    "2:age + 0.5:region",
]


def design(formula, frame, scope=None, **options):
    return Design.from_formula(formula, frame, Options(**options), scope or {})


def dense(x):
    return x.toarray() if sparse.issparse(x) else x


def fitted_matrix(made):
    return np.vstack(made.observations.collect(lambda rows: dense(rows.x)))


def new_matrix(schema, frame):
    sample = schema.read(frame)
    sample = sample.where(sample.complete)
    return dense(schema.encoder.matrix(sample.predictors, sample.index))
