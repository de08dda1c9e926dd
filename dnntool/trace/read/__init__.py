"""Turns bytes into lines, and lines into a Trace: files, archives, pipes and growing logs."""
