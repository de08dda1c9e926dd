"""Compares a kernel's outputs with the reference."""
