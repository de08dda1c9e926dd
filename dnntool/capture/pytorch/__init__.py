"""Records what PyTorch does."""
