"""The problems that the suite runs: the examples of every kind."""

from functools import cache

from dnntool.model import kinds

problems = cache(kinds.examples)
