"""Data to time on: raw units, correlated and skewed columns, uneven factors and uneven classes."""

import numpy as np
import pandas as pd
import statsmodels.api as sm


def simulated(rows, numeric, classes, factors=(), seed=0, rarity=0.5):
    """A frame and its formula. `factors` gives each factor's number of levels."""
    rng = np.random.default_rng(seed)
    truth = np.random.default_rng([numeric, classes])
    z = rng.standard_normal((rows, numeric))
    for j in range(1, numeric):
        z[:, j] = 0.6 * z[:, j - 1] + 0.8 * z[:, j]
    z[:, ::3] = (np.exp(0.7 * z[:, ::3]) - 1.28) / 1.02
    logits = z @ truth.normal(0, numeric**-0.5, (numeric, classes)) - rarity * np.arange(classes)
    z += truth.uniform(0, 6, numeric)
    z *= 10 ** truth.uniform(-2, 3, numeric)
    frame = pd.DataFrame(z, columns=[f"x{j}" for j in range(numeric)], copy=False)
    for j, levels in enumerate(factors):
        share = (2.0 + np.arange(levels)) ** -0.9
        codes = rng.choice(levels, rows, p=share / share.sum())
        frame[f"g{j}"] = pd.Categorical.from_codes(codes, [f"v{i:03}" for i in range(levels)])
        logits += truth.normal(0, 0.3, (levels, classes))[codes]
    formula = "y ~ " + " + ".join(frame.columns)
    frame["y"] = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return frame, formula


def arrays(*arguments, **options):
    frame, _ = simulated(*arguments, **options)
    x = pd.get_dummies(frame.drop(columns="y"), drop_first=True).to_numpy(float)
    return np.array(x, order="C"), frame.y.to_numpy()


def election(outcome):
    """The 1996 American National Election Study: `vote` has two classes, and `PID` seven."""
    frame = sm.datasets.anes96.load_pandas().data
    columns = ["logpopul", "selfLR", "age", "educ", "income"]
    return frame[columns].assign(y=frame[outcome].astype(int)), "y ~ " + " + ".join(columns)


def standardised(frame):
    numbers = frame.drop(columns="y").select_dtypes("number")
    return frame.assign(**((numbers - numbers.mean()) / numbers.std(ddof=0)))
