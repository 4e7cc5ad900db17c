"""Add, subtract, take, reduce and the histograms with a mask or weights, against NumPy."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import clserve


def same(actual, expected):
    assert_array_equal(np.asarray(actual), expected, strict=True)


def test_sums_and_differences_saturate_unless_told_otherwise(client):
    frame, dark = np.uint16([5, 100]), np.uint16([10, 10])
    same(client.subtract(frame, dark), np.uint16([0, 90]))
    same(client.subtract(frame, dark, overflow="wrap"), frame - dark)
    same(client.subtract(frame, dark, dtype=np.int16), np.int16([-5, 90]))
    same(client.add(frame, 65_500), np.uint16([65_505, 65_535]))
    same(client.add([1, 2], [100_000, 4]), np.int32([100_001, 6]))


def test_integers_of_any_width_meet_float64(client):
    same(client.multiply(np.int64([2**40, 3]), np.float64([0.5, 0.1])), [2.0**39, 3 * 0.1])
    same(client.subtract(np.int32([2**24 + 1]), 0.25), [2**24 + 0.75])
    same(
        client.multiply(np.uint16([1000, 9]), np.float64([0.3, 0.5]), dtype="u1"),
        np.uint8([255, 4]),
    )


def test_operators_stay_on_the_server(client):
    host = np.uint16([5, 100])
    array = client.upload(host)
    for result, expected in [
        (array + array, [10, 200]),
        (array - 10, [0, 90]),
        (50 - array, [45, 0]),
        (2 * array * 3, [30, 600]),
        (host[::-1] - array, [95, 0]),
        (np.uint16(1) + array, [6, 101]),
    ]:
        assert isinstance(result, clserve.DeviceArray)
        same(result, np.uint16(expected))


def test_other_functions_of_numpy_fetch_a_device_array(client):
    array = client.upload(np.float32([4, 9]))
    same(np.sqrt(array), np.float32([2, 3]))
    same(np.float32([8, 9]) / array, np.float32([2, 1]))
    assert np.sum(array) == 13
    total = np.ones(2, np.float32)
    alias = total
    total += array
    same(alias, np.float32([5, 10]))
    with pytest.raises(TypeError):
        np.add(total, 1, out=array)


def test_operators_on_a_step_add_steps(client):
    resident = client.upload(np.int16([1, 2]))
    pipeline = clserve.Pipeline()
    first = pipeline.add(resident, resident)
    last = np.int16([100, 100]) - resident * (first + 1)
    same(client.run(pipeline, last), np.int16([97, 90]))
    with pytest.raises(TypeError, match=r"Client\.run"):
        pipeline.add(first, first, timeout=1)


def test_take(client):
    table = np.arange(12, dtype=np.float32).reshape(4, 3)
    same(client.take(table, [[3, 0], [1, 1]]), table[[[3, 0], [1, 1]]])
    same(client.take(table[:, 0], [-1, 2, 4], fill=np.nan), np.float32([np.nan, 6, np.nan]))
    same(client.take(np.int64([7]), [0, 1], fill=2**63 - 1), np.int64([7, 2**63 - 1]))
    same(client.take(np.array([True, False]), [1, 2], fill=True), np.array([False, True]))
    with pytest.raises(clserve.InvalidArgumentError, match="indices has -1"):
        client.take(table, [0, -1])
    with pytest.raises(clserve.ConversionError, match="mask"):
        client.take(table, np.array([True, False, True, True]))


def test_column_names_follow_the_last_axis(client):
    table = client.upload(pd.DataFrame({"ra": [1.0, 2], "dec": [3.0, 4]}))
    rows = client.take(table, [[0, 1]])
    assert rows.columns == client.reduce(rows, "mean", 1).columns == ("ra", "dec")
    assert client.reduce(rows, "mean", -1).columns == ()


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int32])
@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
def test_reduce(client, dtype, reduction):
    values = np.random.default_rng(0).integers(0, 99, (3, 4, 5)).astype(dtype)
    for axis in (None, -1, (0, 2)):
        same(client.reduce(values, reduction, axis), np.asarray(getattr(values, reduction)(axis)))


def test_reduce_refuses_what_it_would_misread(client):
    with pytest.raises(ValueError, match="axis is empty"):
        client.reduce([1, 2], "sum", ())
    with pytest.raises(ValueError, match="'sum', 'mean'"):
        client.reduce([1, 2], "median")


def test_a_masked_histogram_is_that_of_the_selection(client):
    random = np.random.default_rng(1)
    values, mask = random.normal(size=(50, 3)), random.random((50, 1)) < 0.5
    expected = np.histogram(values[mask[:, 0]], 7)
    for given in (mask, mask * 256):
        counts, edges = client.histogram(values, 7, mask=given)
        same(counts, expected[0])
        same(edges, expected[1])


def test_weights_are_summed_as_by_fsum(client):
    random = np.random.default_rng(2)
    values = random.integers(0, 4, 1000).astype(np.float64)
    weights = random.normal(size=1000) * 10.0 ** random.integers(-20, 20, 1000)
    result = client.histogram(values, [0, 1, 2, 2.5], weights=weights)
    same(result.counts, [math.fsum(weights[values == bin]) for bin in range(3)])
    assert result.above == np.sum(values == 3)
    same(client.histogram([0.5, 0.5], [0, 1], weights=[2**62, -1]).counts, np.int64([2**62 - 1]))


def test_weights_with_shuffled_labels_are_refused(client):
    values = pd.Series([0.5, 1.5])
    with pytest.raises(clserve.ConversionError, match="same labels in different places"):
        client.histogram(values, 2, weights=values[::-1])
    with pytest.raises(clserve.ConversionError, match="same labels in different places"):
        client.histogramdd(pd.DataFrame({"x": values, "y": values}), weights=values[::-1])


@pytest.mark.parametrize(
    ("bins", "bounds"),
    [(10, None), ([3, 4, 5], [(-1, 1), None, (0, 2)]), ([[-1, 0, 3], 2, np.arange(4.0)], None)],
)
def test_histogramdd_takes_a_sample_in_any_form(client, bins, bounds):
    points = np.random.default_rng(3).normal(size=(500, 3))
    expected, expected_edges = np.histogramdd(points, bins, bounds)
    for sample in (points, list(points.T), pd.DataFrame(points), client.upload(points)):
        result = pickle.loads(pickle.dumps(client.histogramdd(sample, bins, bounds)))
        counts, edges = result
        same(counts, expected.astype(np.int64))
        for ours, theirs in zip(edges, expected_edges, strict=True):
            assert_array_equal(ours, theirs)
        assert result.outside == 500 - expected.sum()


def test_histogramdd_refuses_a_wrong_number_of_coordinates(client):
    for sample in (np.zeros((5, 4)), [np.zeros(5)], np.zeros(5)):
        with pytest.raises(ValueError, match="2 or 3"):
            client.histogramdd(sample)
    with pytest.raises(ValueError, match="bins has 3 entries"):
        client.histogramdd(np.zeros((5, 2)), [1, 2, 3])


@pytest.mark.parametrize("mask_type", [np.bool_, np.uint8, np.int64])
def test_a_pipeline_reads_a_refilled_mask_and_sample_again(client, mask_type):
    points, mask = np.zeros((4, 2)), np.ones(4, mask_type)
    pipeline = clserve.Pipeline()
    pipeline.histogramdd(points, 2, [(0, 2)] * 2, mask=mask)
    same(client.run(pipeline).counts, np.int64([[4, 0], [0, 0]]))
    points[:, 1], mask[0] = 1, False
    same(client.run(pipeline).counts, np.int64([[0, 3], [0, 0]]))
