"""From a prior as stated to one mean and one sparse root of its precision."""
