import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One cache for all real tests, so that CUDA is downloaded once. Never the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        folder = os.environ.get("REPACK_TEST_CACHE") or tmp_path_factory.mktemp("cache")
        patch.setenv("REPACK_CACHE_DIR", str(folder))
        yield
