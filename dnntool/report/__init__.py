"""Presentation that the CLI, the terminal UI and notebooks share."""
