"""All choosing: the kind, the style, the candidate, and when to stop. Start at `policy.py`."""
