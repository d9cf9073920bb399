"""From a likelihood and a prior to estimates and draws."""
