"""Separation: likelihoods that rise for ever, and their limits."""
