"""Checks a serialized oneDNN graph against an op-by-op reference."""

from dnntool.checks.graph.check import check_graph

__all__ = ["check_graph"]
