"""The report: one HTML page that compares policies, from run files or from `tune`."""
