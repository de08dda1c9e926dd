"""Running logged problems again: replay and tune."""
