"""Measure a deployment: the request log, audits, feedback, and the guard that acts on them."""

DEFAULT_AUDIT = 0.02
"""The share of requests that are audited when there is a log and nobody names a share."""
