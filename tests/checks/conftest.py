import functools
import os

import pytest

from dnntool import checks
from dnntool.execute.worker import Worker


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


@pytest.fixture(params=["installed", "DNNTOOL_TEST_LIBDNNL"])
def libdnnl(request):
    from dnntool.runtime import EngineUnavailable, get_engine

    if request.param != "installed" and request.param not in os.environ:
        pytest.skip(f"{request.param} names no second build of libdnnl")
    try:
        return get_engine("onednn", lib=os.environ.get(request.param))
    except EngineUnavailable as error:
        pytest.skip(str(error))
