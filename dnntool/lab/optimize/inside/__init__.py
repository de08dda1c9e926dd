"""What runs beside a copy of the model, in the user's Python. It needs only PyTorch."""
