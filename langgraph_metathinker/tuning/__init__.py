"""Measure accuracy against cost: data sets, runs, replay, statistics and the report."""
