import numpy as np
import pytest

import pkport as pk


@pytest.fixture
def tensor(parallel_space):
    """Makes a Tensor in the memory of the space under test."""

    def make(data, requires_grad=False, **options):
        return pk.Tensor(np.asarray(data), requires_grad, device=parallel_space, **options)

    return make
