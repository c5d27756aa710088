"""One HTML page, and a plot, from run files."""
