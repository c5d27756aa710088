"""Learn a selector from collected replies."""
