"""From a frame and a formula, or from arrays, to a checked design."""
