"""Policies that were fitted to data. They need the `router` extra."""
