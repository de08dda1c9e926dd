"""Analyses of a Trace. Everything here returns data; `report` presents it."""
