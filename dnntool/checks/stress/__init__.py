"""Harder inputs for a kernel, and harder ways to call it."""
