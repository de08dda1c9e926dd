import functools

import pytest

from dnntool import checks
from dnntool.execute.worker import Worker
from dnntool.runtime import get_engine
from tests.plugins.onednn.builds import path_of


@pytest.fixture(scope="package", autouse=True)
def cache_folder(tmp_path_factory):
    """The gallery's library and kernel snapshots stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="package")
def worker():
    with Worker() as shared:
        yield shared


@pytest.fixture
def check(worker):
    return functools.partial(checks.check, worker=worker)


@pytest.fixture(params=["wheel", "conda", "torch"])
def libdnnl(request):
    return get_engine("onednn", lib=path_of(request.param))
