import pytest

from pkport.tuning import search


@pytest.fixture(autouse=True)
def own_data_folder(data_dir):
    pass


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(search, "_SAMPLES", 1)
    monkeypatch.setattr(search, "_MOST_ROUNDS", 5)
