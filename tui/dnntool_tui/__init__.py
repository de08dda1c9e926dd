"""The terminal UI. It computes nothing: every number comes from `dnntool.analysis`."""
