import pytest

from reviewed import mine_for_review


@pytest.fixture(scope="session")
def mined_for_review(usable, tmp_path_factory):
    usable("auto")
    return mine_for_review(tmp_path_factory.mktemp("review"))


@pytest.fixture
def ids(mined_for_review):
    return mined_for_review[1]


@pytest.fixture
def study(mined_for_review, tmp_path):
    return mined_for_review[0].copy(tmp_path / "study")
