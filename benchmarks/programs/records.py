"""Summaries of measurements: sorting, quantiles, histograms, groups and running sums."""

import numpy as np

from .catalogue import program
from .inputs import noise, waves


@program(tiny=(20,), small=(500_000,), large=(34_000_000,))
def inequality(make, n):
    income = make(np.round(20_000 / np.sqrt(1 - noise(n)), 2))
    yield
    share = np.cumsum(np.sort(income)) / income.sum()
    return 1 - 2 * share.mean(), np.quantile(income, [0.1, 0.5, 0.9])


@program(tiny=(5, 3), small=(50, 128), large=(50, 820), smooth=True)
def ensemble_spread(make, members, n):
    forecasts = make(280 + 20 * waves(members, n, n))
    yield
    low, high = np.percentile(forecasts, [10, 90], axis=0)
    return high - low, forecasts.std(axis=0)


@program(tiny=(2, 2), small=(20, 48), large=(40, 270), smooth=True)
def climate_anomalies(make, years, n):
    land = waves(n, 2 * n, seed=1) > 0.1
    temperature = make(np.where(land, np.nan, 15 + 12 * waves(12 * years, n, 2 * n)).astype("f4"))
    yield
    for month in range(12):
        temperature[month::12] -= temperature[month::12].mean(axis=0)
    area = np.cos(np.linspace(-1.4, 1.4, n))[:, None]
    return temperature, np.nanmean(temperature * area, axis=(1, 2))


@program(tiny=(20,), small=(300_000,), large=(19_200_000,))
def event_histograms(make, n):
    rng = np.random.default_rng(0)
    time = make(np.cumsum(rng.integers(1, 2000, n)))
    energy = make(50 * rng.standard_exponential(n, "f4"))
    channel = make(rng.integers(0, 64, n, "i2"))
    yield
    good = (np.diff(time, prepend=0) > 100) & (energy > 5)
    spectrum, _ = np.histogram(energy[good], bins=200, range=(0, 400))
    channels, hits = np.unique(channel[good], return_counts=True)
    return spectrum, channels, hits, np.bincount(channel, weights=energy)


@program(tiny=(8, 3, 2), small=(2500, 200, 20), large=(17_000, 2000, 50))
def moving_average(make, days, stocks, window):
    prices = make(np.round(100 * np.exp(0.02 * np.cumsum(noise(days, stocks) - 0.5, axis=0)), 2))
    yield
    running = np.cumsum(prices, axis=0)
    average = (running[window:] - running[:-window]) / window
    drawdown = (1 - prices / np.maximum.accumulate(prices)).max(axis=0)
    return average, drawdown, np.diff(np.log(prices), axis=0).std(axis=0)
