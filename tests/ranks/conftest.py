from contextlib import closing

import pytest

from gang import Gang


@pytest.fixture(scope="session")
def gang(tmp_path_factory):
    with closing(Gang(tmp_path_factory.mktemp("gang"))) as started:
        yield started
