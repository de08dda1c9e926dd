import pytest

from dnntool.runtime import get_engine
from tests.plugins.onednn.builds import path_of


@pytest.fixture(scope="session", params=["wheel", "conda", "torch"])
def onednn(request):
    return get_engine("onednn", lib=path_of(request.param))
