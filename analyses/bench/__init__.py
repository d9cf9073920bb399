"""probreg beside its peers. Run `python -m analyses.bench --help` from the top of the repo."""
