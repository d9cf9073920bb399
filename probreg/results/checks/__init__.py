"""How well a fit predicts, and how much it owes to its prior."""
