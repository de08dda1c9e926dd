"""Tries ways to speed up a PyTorch model, on copies of it. Start at `search.optimize`."""
