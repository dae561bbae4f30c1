import os

import pytest
from channels import servers
from channels.services import Proxy


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One cache for all real tests, so that CUDA is downloaded once. Never the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        folder = os.environ.get("REPACK_TEST_CACHE") or tmp_path_factory.mktemp("cache")
        patch.setenv("REPACK_CACHE_DIR", str(folder))
        yield


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with servers.seaweed(tmp_path_factory.mktemp("seaweed")) as running:
        yield running


@pytest.fixture
def proxy(store, monkeypatch):
    """Points S3 clients at `store`, through a proxy that records and breaks requests."""
    with Proxy(store.url) as running:
        for name, value in servers.s3_environment(running.url).items():
            monkeypatch.setenv(name, value)
        yield running
