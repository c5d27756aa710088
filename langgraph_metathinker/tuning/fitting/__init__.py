"""Learn a router or a selector from collected replies. Start at `fit.py`."""
