"""Builds of libdnnl: Intel's wheel (3.2), the one that DNNTOOL_TEST_LIBDNNL names, PyTorch's."""

import os
from importlib import metadata, util

import pytest

from dnntool.runtime import get_engine


def path_of(build):
    if build == "torch":
        return "torch" if util.find_spec("torch") else pytest.skip("needs PyTorch")
    if build == "conda":
        return os.environ.get("DNNTOOL_TEST_LIBDNNL") or pytest.skip(
            "DNNTOOL_TEST_LIBDNNL is not set"
        )
    for wheel in metadata.distributions(name="onednn-cpu-gomp"):
        return next(str(file.locate()) for file in wheel.files if file.name == "libdnnl.so.3")
    pytest.skip("the onednn extra is not installed")


def engine_of(build):
    # One thread: a team of them crawls on a machine that is busy.
    return get_engine("onednn", lib=path_of(build), threads=1)


both_builds = pytest.mark.parametrize("build", ["wheel", "conda"])
