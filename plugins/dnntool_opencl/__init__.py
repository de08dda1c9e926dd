"""The `opencl` engine: generated kernels, a kernel cache and cache blobs."""

from importlib.util import find_spec

from dnntool.runtime import EngineUnavailable

if not find_spec("pyopencl"):
    raise EngineUnavailable('pyopencl is not installed: pip install ".[opencl]" in the checkout')

from dnntool_opencl.engine import OpenclEngine

factory = OpenclEngine
