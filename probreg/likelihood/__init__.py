"""The Bernoulli and categorical likelihoods, and the stores of rows that they run on."""
