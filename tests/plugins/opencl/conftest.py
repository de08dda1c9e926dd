import pytest

from dnntool.runtime import EngineUnavailable, get_engine


@pytest.fixture
def engine():
    try:
        return get_engine("opencl")
    except EngineUnavailable as error:
        pytest.skip(str(error))
