import pytest
from stand_in import Checkout


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)
