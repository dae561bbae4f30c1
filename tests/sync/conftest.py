import pytest
from sync.nights import Site, write_forge


@pytest.fixture(scope="session")
def forge(tmp_path_factory):
    return write_forge(tmp_path_factory.mktemp("forge"))


@pytest.fixture
def site(tmp_path, forge, index):
    return Site(tmp_path, forge)
