import numpy as np
import pytest

import pkport as pk


@pytest.fixture(autouse=True)
def own_data_folder(data_dir):
    return data_dir


@pytest.fixture
def put(parallel_space):
    """Makes a View in the memory of the space under test."""
    device = parallel_space.kind
    return lambda data: pk.asarray(np.asarray(data), device=device)


@pytest.fixture
def run(put):
    """Calls an operator on Views of NumPy arrays, and gives its result as one."""
    return lambda operator, *arrays: operator(*map(put, arrays)).to_numpy()
