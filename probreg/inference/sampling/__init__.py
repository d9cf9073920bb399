"""Chains from the posterior, by probreg's own transitions or by NUTS, both through PyMC."""
