"""The methods that fits share, with a class for each topic. `fits/base.py` joins them."""
