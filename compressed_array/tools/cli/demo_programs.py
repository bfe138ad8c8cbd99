"""The demo's programs. They are plain NumPy, and know nothing of compression."""

from typing import Any

import numpy as np


def detrend(record: Any) -> Any:
    """Fit a line to each cell's values along the first axis; return their spread about it."""
    time = np.linspace(-1, 1, len(record), dtype="f4").reshape(-1, *[1] * (record.ndim - 1))
    anomaly = record - record.mean(axis=0)
    slope = (anomaly * time).sum(axis=0) / (time**2).sum()
    return (anomaly - slope * time).std(axis=0)


def smooth(record: Any) -> Any:
    """Smooth along the first axis, in place; return each cell's peak."""
    for _ in range(3):
        record[1:-1] = 0.25 * record[:-2] + 0.5 * record[1:-1] + 0.25 * record[2:]
    return record.max(axis=0)


def extremes(record: Any) -> Any:
    """Return the mean size of the anomalies that lie beyond two standard deviations."""
    anomaly = np.abs(record - record.mean(axis=0))
    return anomaly[anomaly > 2 * record.std(axis=0)].mean()


def vegetation(picture: Any) -> Any:
    """Return the share of each row that is green."""
    red, green, blue = picture[..., 0], picture[..., 1], picture[..., 2]
    index = (green - red) / (green + red + 1e-6)
    return ((index > 0.1) & (green > blue)).mean(axis=1)


def edges(picture: Any) -> Any:
    """Return the mean steepness of each row's colours."""
    down, across = np.gradient(picture, axis=(0, 1))
    return np.sqrt(down**2 + across**2).mean(axis=(1, 2))


FOR_ANY_ARRAY = detrend, smooth, extremes
FOR_PICTURES = vegetation, edges
