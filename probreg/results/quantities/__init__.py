"""What a fit estimates: coefficients, probabilities and effects."""
