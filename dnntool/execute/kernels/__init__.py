"""Finds a user's kernels and carries them into the worker."""
