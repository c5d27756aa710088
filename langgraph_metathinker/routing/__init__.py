"""Decide each attempt of a turn, and which one wins."""
