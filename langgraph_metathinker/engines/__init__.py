"""The subgraphs that run a style: one call, or a tree search."""
