"""Decide how a model should think about each question."""
