"""SciPy, scikit-learn and array-api-extra take Views, compute with pkport, and return Views."""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads this when it is imported

import array_api_extra as xpx
import numpy as np
import scipy.fft
import scipy.stats
import sklearn
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import pkport as pk

# Noisy waves of three frequencies, one to a row.
random = np.random.default_rng(0)
labels = pk.asarray(random.integers(0, 3, 3000))
phases = pk.asarray(random.uniform(0, 2 * pk.pi, (3000, 1)))
time = pk.linspace(0, 2 * pk.pi, 64, endpoint=False, device="cpu")
waves = pk.sin((3 + labels[:, None]) * time + phases) + random.normal(size=(3000, 64))

features = scipy.stats.zscore(pk.abs(scipy.fft.rfft(waves)), axis=0)
with sklearn.config_context(array_api_dispatch=True):
    reduced = PCA(4, svd_solver="full").fit_transform(features)
    guesses = (
        LinearDiscriminantAnalysis().fit(reduced[:2000], labels[:2000]).predict(reduced[2000:])
    )
confusion = xpx.one_hot(labels[2000:], 3).T @ xpx.one_hot(guesses, 3)

for name, result in ("SciPy", features), ("scikit-learn", guesses), ("array-api-extra", confusion):
    print(f"{name} gave a {type(result).__name__} of shape {result.shape}")
print(confusion)
print(f"accuracy: {pk.linalg.trace(confusion) / pk.sum(confusion):.3f}")
