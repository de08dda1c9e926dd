"""The numpy engine: a reference for every kind, and fast paths for the heavy ones."""

from dnntool_numpy.engine import NumpyEngine

factory = NumpyEngine
