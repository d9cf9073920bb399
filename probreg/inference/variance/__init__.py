"""Standard errors, intervals and tests for a point estimate."""
