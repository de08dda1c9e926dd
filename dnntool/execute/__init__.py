"""Runs jobs in a worker process, and verifies and times kernels. Start at `runner.Runner`."""
