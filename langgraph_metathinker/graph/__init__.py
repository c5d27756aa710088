"""The loop that answers a request, its engines, and the graph that runs it. Start at `loop.py`."""
