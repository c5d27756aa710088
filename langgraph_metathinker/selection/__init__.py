"""Choose a question's kind and its first style."""
