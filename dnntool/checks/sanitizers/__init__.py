"""Detectors of memory faults: guard pages, poisoned memory and a painted stack."""
