"""Run by test_clients.py. Each call must give Views with the values that it gives for NumPy."""

import array_api_extra as xpx
import numpy as np
import sklearn
from scipy import cluster, fft, integrate, signal, special, stats
from scipy.spatial.transform import Rotation
from sklearn import (
    decomposition,
    discriminant_analysis,
    linear_model,
    metrics,
    mixture,
    model_selection,
    naive_bayes,
    preprocessing,
)

import pkport as pk

sklearn.set_config(array_api_dispatch=True)
random = np.random.default_rng(0)
X = random.normal(size=(60, 4))
Y, LABELS = X @ [1, 2, 3, 4.0] + random.normal(size=60), (X[:, 0] > 0).astype(np.int64)

CALLS = {
    "fft": lambda x, y, k: (fft.rfft(x, axis=0), fft.dct(y)),
    "special": lambda x, y, k: (
        special.logsumexp(x, axis=0),
        special.softmax(x, axis=1),
        special.erf(y),
    ),
    "describe": lambda x, y, k: stats.describe(x)[2:],
    "tests": lambda x, y, k: (*stats.ttest_ind(x[:30], x[30:]), *stats.pearsonr(x[:, 0], y)),
    "zscore": lambda x, y, k: (stats.zscore(x), stats.sem(x), stats.entropy(x * x)),
    "cluster": lambda x, y, k: cluster.vq.vq(cluster.vq.whiten(x), x[:3]),
    "signal": lambda x, y, k: (signal.fftconvolve(y, y[:5]), signal.hilbert(y)),
    "integrate": lambda x, y, k: (
        integrate.trapezoid(x, axis=0),
        integrate.cumulative_trapezoid(y),
    ),
    "rotation": lambda x, y, k: Rotation.from_quat(x).as_matrix(),
    "pca": lambda x, y, k: decomposition.PCA(2, svd_solver="full").fit_transform(x),
    "lda": lambda x, y, k: (
        discriminant_analysis.LinearDiscriminantAnalysis().fit(x, k).predict_proba(x)
    ),
    "ridge": lambda x, y, k: linear_model.Ridge(solver="svd").fit(x, y).predict(x),
    "bayes": lambda x, y, k: naive_bayes.GaussianNB().fit(x, k).predict(x),
    "mixture": lambda x, y, k: (
        mixture.GaussianMixture(2, init_params="random", random_state=0).fit(x).means_
    ),
    "scalers": lambda x, y, k: (
        preprocessing.StandardScaler().fit_transform(x),
        preprocessing.MinMaxScaler().fit_transform(x),
    ),
    "metrics": lambda x, y, k: (
        metrics.pairwise.rbf_kernel(x),
        metrics.r2_score(x, x * 0.9, multioutput="raw_values"),
    ),
    "split": lambda x, y, k: model_selection.train_test_split(x, y, random_state=0),
    "extra": lambda x, y, k: (
        xpx.cov(x.T),
        xpx.kron(x[:2], x[:3]),
        xpx.sinc(y),
        xpx.pad(x, 2),
        xpx.one_hot(k, 2),
    ),
    "extra sets": lambda x, y, k: (xpx.nunique(k), xpx.setdiff1d(k, k[:1]), xpx.isclose(x, x[0])),
    "extra updates": lambda x, y, k: (
        xpx.at(y, y > 0).set(0, copy=True),
        xpx.apply_where(y > 0, y, lambda v: 1 / v, fill_value=0.0),
    ),
}

for name, call in CALLS.items():
    expected, actual = call(X, Y, LABELS), call(*map(pk.asarray, (X, Y, LABELS)))
    if not isinstance(expected, tuple | list):
        expected, actual = [expected], [actual]
    for ours, theirs in zip(actual, expected, strict=True):
        assert isinstance(ours, pk.View), (name, type(ours))
        np.testing.assert_allclose(np.asarray(ours), theirs, 1e-8, 1e-10, err_msg=name)
print(len(CALLS))
