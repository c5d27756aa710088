"""Choose a style for a question, and decide when to try another."""
