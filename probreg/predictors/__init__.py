"""From one flat vector of parameters to logits, and to the data's units."""
