import pytest

import pkport as pk


@pytest.fixture(autouse=True)
def back_to_the_first_gpu():
    yield
    if pk.get_device():
        pk.set_device(0)
