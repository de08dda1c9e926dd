"""Runs problems on an engine in a worker process, for replay, tune, check and conformance."""
