"""What code can check: the user's checkers, the Domain protocol and Game of 24."""
