"""Nearest neighbours by measuring every pair, for tests to compare with."""

import numpy as np


def nearest(points, queries, k):
    """The indices and the Euclidean distances, in float64. Ties go to the lower row."""
    distances = np.linalg.norm(queries[:, None].astype(float) - points, axis=2)
    indices = np.argsort(distances, kind="stable")[:, :k]
    return indices, np.take_along_axis(distances, indices, axis=1)
