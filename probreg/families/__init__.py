"""The distribution of an outcome, given its logits."""
