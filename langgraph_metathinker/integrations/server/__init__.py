"""What all HTTP routes share, and the app behind `metathinker serve`. Needs FastAPI."""
