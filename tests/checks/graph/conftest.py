import os

import pytest

from dnntool.runtime import EngineUnavailable, get_engine


@pytest.fixture(scope="session", params=["default", "second build"])
def onednn(request):
    options = {}
    if request.param == "second build":
        options["lib"] = os.environ.get("DNNTOOL_TEST_LIBDNNL") or pytest.skip(
            "DNNTOOL_TEST_LIBDNNL names no second build of libdnnl"
        )
    try:
        return get_engine("onednn", **options)
    except EngineUnavailable as error:
        pytest.skip(str(error))
