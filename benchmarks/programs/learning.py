"""Statistics and machine learning on tables of samples."""

import numpy as np

from .catalogue import program
from .inputs import noise, waves


@program(tiny=(7, 3), small=(4000, 250), large=(85_000, 400), smooth=True)
def covariance(make, samples, features):
    x = make(10 + waves(samples, features))
    yield
    centred = x - x.mean(axis=0)
    return (centred.T @ centred / (samples - 1),)


@program(tiny=(9, 3), small=(20_000, 100), large=(170_000, 200))
def ridge_regression(make, samples, features):
    x = make(np.round(100 * noise(samples, features), 2))
    y = make(noise(samples, seed=1))
    yield
    weights = np.linalg.solve(x.T @ x + np.eye(features), x.T @ y)
    return weights, np.sqrt(np.mean((x @ weights - y) ** 2))


@program(tiny=(10, 2, 2, 1), small=(5000, 8, 6, 12), large=(1_050_000, 32, 4, 1))
def kmeans(make, samples, features, clusters, steps):
    x = make(noise(samples, features) + np.arange(samples)[:, None] % clusters / 4)
    yield
    centres = np.array(x[:clusters])
    for _ in range(steps):
        distances = np.stack([((x - centre) ** 2).sum(axis=1) for centre in centres], axis=1)
        labels = distances.argmin(axis=1)
        for k in range(clusters):
            centres[k] = x[labels == k].mean(axis=0)
    return centres, labels


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@program(tiny=(2, 2, 4), small=(8, 16, 128), large=(64, 16, 256))
def attention_softmax(make, batch, heads, tokens):
    scores = make(8 * noise(batch, heads, tokens, tokens, dtype="f4"))
    yield
    return (softmax(scores),)


@program(tiny=(8, 4, 4, 2), small=(4000, 196, 64, 60), large=(86_000, 784, 256, 200))
def mlp_training(make, samples, features, batch, steps):
    rng = np.random.default_rng(0)
    images = make(rng.integers(0, 256, (samples, features), "u1") / np.float32(255))
    labels = rng.integers(0, 10, samples)
    w1 = make(rng.normal(0, 0.05, (features, 32)).astype("f4"))
    w2 = make(rng.normal(0, 0.05, (32, 10)).astype("f4"))
    yield
    for _ in range(steps):
        chosen = rng.integers(0, samples, batch)
        x = images[chosen]
        hidden = np.tanh(x @ w1)
        error = softmax(hidden @ w2)
        error[np.arange(batch), labels[chosen]] -= 1
        w1 -= 0.05 / batch * (x.T @ ((error @ w2.T) * (1 - hidden**2)))
        w2 -= 0.05 / batch * (hidden.T @ error)
    return (softmax(np.tanh(images @ w1) @ w2),)


@program(tiny=(1, 4, 2), small=(24, 48, 16), large=(130, 128, 32))
def convolution_layer(make, batch, n, channels):
    x = make(noise(batch, n, n, channels, dtype="f4"))
    weights = noise(3, 3, channels, 8, seed=1, dtype="f4") - 0.5
    out = make(np.zeros((batch, n - 2, n - 2, 8), "f4"))
    yield
    for i in range(3):
        for j in range(3):
            out += x[:, i : n - 2 + i, j : n - 2 + j] @ weights[i, j]
    return (np.maximum(out, 0),)
