import pytest

from tests.fleet.plant import Plant


@pytest.fixture
def plant(tmp_path, capsys):
    return Plant(tmp_path, capsys)
