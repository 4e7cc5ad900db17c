"""One index over three PoCL devices."""

import numpy as np
import pytest
from spread_checks import (
    METRICS,
    POINTS,
    QUERIES,
    SPREAD,
    assert_same,
    check_every_question,
    check_merge_order,
    check_metric,
    check_pipeline,
    make_changed_index,
)

import clserve
from launcher import Server


@pytest.fixture(scope="module")
def three_devices():
    flags = "--warm-up=false", "--devices=pocl", "--device-memory=16MiB"
    with Server(*flags, env={"POCL_DEVICES": "pthread pthread pthread"}) as running:
        yield running


@pytest.fixture
def spreading(three_devices):
    with clserve.Client(three_devices.address, timeout=120) as connected:
        yield connected


def test_every_question_has_the_answer_of_one_device(three_devices, spreading, server, client):
    spread, whole = make_changed_index(spreading, "", SPREAD), make_changed_index(client, "", None)
    check_every_question(three_devices, spread.name, server, whole.name)
    assert spreading.knn(spread, QUERIES, 1).parts == 3
    assert spreading.knn(spread, QUERIES, 1, device="cpu:0,cpu:2").parts == 2
    assert spreading.knn(spread, QUERIES, 1, device="cpu:1").parts == 1


def test_parts_merge_by_sums_and_then_by_order(spreading):
    check_merge_order(spreading, "merged")


# Each of the three devices compiles its own kernels for each metric.
@pytest.mark.long
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_has_the_bits_of_one_device(spreading, client, metric):
    check_metric(spreading, "", client, metric)


def test_only_an_index_that_is_too_large_for_one_device_is_spread(spreading, client):
    assert spreading.knn(spreading.create_index(POINTS), QUERIES, 1).parts == 1
    points = np.random.default_rng(0).random((60_000, 128), np.float32)
    index = spreading.create_index(points)
    found = spreading.knn(index, points[::3000], 5)
    assert_same(found, client.knn(points, points[::3000], 5))
    assert (found.parts, len(found.execution.device.split(","))) == (3, 3)
    assert [held.searchable_rows for held in spreading.get_index(index).residences] == [20_000] * 3


def test_pipelines_kept_results_and_refusals(spreading, client):
    index = spreading.create_index(POINTS, options=SPREAD)
    check_pipeline(spreading, index, client)
    assert_same(spreading.knn(index, QUERIES, 3, keep=True), client.knn(POINTS, QUERIES, 3))
    with pytest.raises(clserve.InvalidArgumentError, match="row 1"):
        spreading.knn(index, np.float32([[0] * 20, [np.nan] * 20]), 1)
    with pytest.raises(clserve.InvalidArgumentError, match="row 1"):
        spreading.create_index(np.float32([[0], [np.nan]]), options=SPREAD)
    empty = spreading.create_index(POINTS[:0], options=SPREAD)
    assert spreading.knn(empty, QUERIES[:1], 1).indices.tolist() == [[-1]]
