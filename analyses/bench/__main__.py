"""With no arguments, runs every section and writes docs/tables/speed.md."""

import argparse
import importlib

from analyses.bench.timing import report

SECTIONS = [
    "mle",
    "posterior",
    "wide",
    "ordinal",
    "choices",
    "groups",
    "surveys",
    "grouped_posterior",
    "features",
    "validation",
]
PACKAGES = [
    "numpy",
    "scipy",
    "pymc",
    "statsmodels",
    "scikit-learn",
    "glum",
    "xlogit",
    "gpboost",
    "svy",
    "bambi",
    "nutpie",
    "numpyro",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help=f"print only these, of {', '.join(SECTIONS)}")
chosen = parser.parse_args().sections
modules = [importlib.import_module(f"analyses.bench.{name}") for name in chosen or SECTIONS]
report(
    (row for module in modules for row in module.rows()),
    ["Work", "probreg", "Fastest peer", "Speed-up", "Gap"],
    PACKAGES,
    None if chosen else "speed.md",
)
