"""The four operations and pipelines, against NumPy."""

import array
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clserve
from clserve._wire import pb
from naive_knn import nearest


def assert_same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def test_real_bins_equal_numpy(client, rng):
    values = rng.normal(0.5, 0.4, 5000).astype(np.float32)
    values[:3] = np.nan
    result = client.histogram(values, bins=64, range=(0, 1))
    counts, edges = result
    expected_counts, expected_edges = np.histogram(values.astype(np.float64), 64, (0, 1))
    assert_same(counts, expected_counts)
    assert_same(edges, expected_edges)
    assert (result.below, result.above, result.nan) == ((values < 0).sum(), (values > 1).sum(), 3)
    assert result.execution is client.last_execution
    assert result.execution.device in [device.id for device in client.devices()]
    assert result.execution.compute_seconds > 0


@pytest.mark.parametrize("bins", [10, np.int64(3), [-1, 0, 0.25, 2]])
def test_bins_mean_what_they_do_in_numpy(client, rng, bins):
    values = rng.normal(size=999).astype(np.float32)
    counts, edges = client.histogram(values, bins)
    expected_counts, expected_edges = np.histogram(values.astype(np.float64), bins)
    assert_array_equal(counts, expected_counts)
    assert_array_equal(edges, expected_edges)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_small_integers_get_a_bin_for_each_value(client, rng, dtype):
    image = rng.integers(0, 256, (31, 17, 3), np.uint8).view(dtype)
    result = client.histogram(image, per_axis=-1)
    assert_array_equal(result.edges, np.arange(257) + np.iinfo(dtype).min)
    for channel in range(3):
        expected = np.histogram(image[..., channel], result.edges)[0]
        assert_array_equal(result.counts[channel], expected)
    assert_array_equal(result.below, [0, 0, 0])


@pytest.mark.parametrize("bins", [(7, 10, 100), (30, 250, 4)])
def test_edges_of_integer_bins_explain_the_counts(client, rng, bins):
    values = rng.integers(0, 256, 4000, np.uint8)
    counts, edges = client.histogram(values, clserve.IntegerBins(*bins))
    expected = [((edges[i] <= values) & (values < edges[i + 1])).sum() for i in range(bins[0])]
    assert_array_equal(counts, expected)


def test_multiply_broadcasts_floats(client, rng):
    a, b = rng.random((5, 1, 7), np.float32), rng.random((3, 1), np.float32)
    assert_same(client.multiply(a, b, scale=0.3), a * b * np.float32(0.3))
    assert_same(client.multiply(a, b, scale=0), np.zeros((5, 3, 7), np.float32))


def test_multiply_passes_on_its_options(client, rng):
    a, b = rng.integers(0, 256, (2, 500), np.uint8)
    exact = a.astype(np.int64) * b
    assert_same(client.multiply(a, b), exact.clip(0, 255).astype(np.uint8))
    wrapped = client.multiply(a, b, scale=0.25, overflow="wrap", rounding="to_zero", dtype="i2")
    assert_same(wrapped, (exact // 4).astype(np.int16))


def test_fixed_point_keeps_its_fraction_bits(client):
    a = client.upload(clserve.FixedPoint(np.int8([6, -4]), 2))
    product = client.multiply(a, clserve.FixedPoint(np.int8([8, 10]), 2))
    assert product.fraction_bits == 2
    assert_same(np.asarray(product), np.int8([12, -10]))


KEYS = np.s_[
    1,
    -1,
    None,
    ...,
    (),
    1:,
    ::-1,
    3:1,
    -(10**30) : 10**30 : 10**30,
    (np.int64(1), 2, 3),
    np.s_[1:, ::-1, ..., 0],
    np.s_[None, ..., None, 5:0:-2],
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_slices_equal_numpy(client, key):
    values = np.arange(4 * 5 * 6, dtype=np.uint8).reshape(4, 5, 6)
    assert_same(client.slice(values, key), np.asarray(values[key]))
    assert_same(np.asarray(client.upload(values)[key]), np.asarray(values[key]))


@pytest.mark.parametrize("key", [4, (0, 0), [0, 1], True, 1.0, np.s_[..., ...]], ids=str)
def test_keys_beyond_basic_indexing_are_refused(client, key):
    with pytest.raises(IndexError):
        client.slice(np.zeros(4), key)


def test_device_arrays_chain_without_coming_back(client, rng):
    image = rng.integers(0, 256, (40, 60), np.uint8)
    gain = rng.integers(0, 256, 30, np.uint8)
    crop = client.multiply(client.upload(image)[10:30, ::2], gain, scale=1 / 255)
    assert (crop.shape, crop.dtype, crop.ndim, len(crop)) == ((20, 30), np.uint8, 2, 20)
    expected = np.rint(image[10:30, ::2] * (gain * float(np.float32(1 / 255))))
    assert_same(np.asarray(crop), expected.astype(np.uint8))
    assert_same(np.asarray(crop, np.float64), expected)
    assert_array_equal([np.asarray(row) for row in crop[:2]], expected[:2])


def test_knn_of_points_and_of_an_index(client, rng):
    points, queries = rng.random((300, 3), np.float32), rng.random((20, 3), np.float32)
    expected_indices, expected_distances = nearest(points, queries, 4)
    options = clserve.IndexOptions(algorithm="brute_force")
    index = client.create_index(points, options=options)
    assert (index.rows, index.dimensions, index.dtype) == (300, 3, np.float32)
    for result in client.knn(index, queries, 4), client.knn(points, queries, 4, options=options):
        indices, distances = result
        assert_same(indices, expected_indices)
        assert_allclose(distances, expected_distances, rtol=1e-6)
        assert result.algorithm == "brute_force"
    near = client.knn(index, queries, 4, max_distance=0.1, keep=True)
    assert_same(np.asarray(near.indices), np.where(expected_distances > 0.1, -1, expected_indices))


def test_named_indexes(client, rng):
    points = rng.random((50, 3), np.float32)
    first = client.create_index(points, "python-named", ids=range(100, 150))
    with pytest.raises(clserve.AlreadyExistsError, match="python-named"):
        client.create_index(points, "python-named")
    found = client.knn("python-named", points[7:8], 1)
    assert (found.indices[0, 0], found.generation) == (107, first.generation)
    second = client.create_index(points[:9], "python-named", replace=True)
    assert second.generation != first.generation
    assert second in client.list_indexes()
    client.delete_index("python-named")
    with pytest.raises(clserve.NotFoundError):
        client.knn("python-named", points, 1)


def test_pipeline_returns_the_steps_asked_for(client, rng):
    image = rng.integers(0, 16, (50, 60), np.uint8)
    pipeline = clserve.Pipeline()
    crop = pipeline.slice(image, np.s_[5:45])[:, ::3]
    squares = pipeline.multiply(crop, crop)
    histogram = pipeline.histogram(squares)
    for _ in range(2):
        expected = image[5:45, ::3] ** 2
        assert_array_equal(client.run(pipeline).counts, np.bincount(expected.ravel(), None, 256))
        image[:] = rng.integers(0, 16, image.shape)
    expected = image[5:45, ::3] ** 2
    result, product, again = client.run(pipeline, [histogram, squares, squares])
    assert result.counts.sum() == expected.size
    assert_same(product, expected)
    assert again is product
    assert_same(np.asarray(client.run(pipeline, squares, keep=True)), expected)


def test_pipeline_uses_either_output_of_a_search(client, rng):
    points = rng.random((300, 3), np.float32)
    pipeline = clserve.Pipeline()
    indices, distances = pipeline.knn(client.create_index(points), points[:20], 4)
    second, farthest = client.run(pipeline, [indices[:, 1], distances[:, -1]])
    expected_indices, expected_distances = nearest(points, points[:20], 4)
    assert_same(second, expected_indices[:, 1])
    assert_allclose(farthest, expected_distances[:, -1], rtol=1e-6)


def test_step_outputs_stay_in_their_pipeline(client):
    output = clserve.Pipeline().slice(np.zeros(3), 0)
    with pytest.raises(ValueError, match="pipeline that has the step"):
        clserve.Pipeline().histogram(output)
    with pytest.raises(clserve.InvalidArgumentError, match="pipeline that has the step"):
        client.histogram(output)
    with pytest.raises(TypeError, match="no values yet"):
        np.asarray(output)


def test_errors_keep_the_servers_message(client):
    with pytest.raises(clserve.InvalidArgumentError, match=r"scale.*-1") as caught:
        client.multiply(np.uint8([1]), np.uint8([1]), scale=-1)
    assert caught.value.code == "INVALID_ARGUMENT"
    with pytest.raises(clserve.InvalidArgumentError, match="48"):
        client.multiply(np.zeros(32, "f4"), np.zeros(48, "f4"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.histogram(np.zeros(2, complex)), TypeError, "values has dtype complex128"),
        (lambda c: c.histogram(np.ma.masked_equal([1, 2], 1)), TypeError, "masked"),
        (lambda c: c.histogram([1], "auto"), ValueError, "bins is 'auto'"),
        (lambda c: c.histogram([1], [0, 1], (0, 1)), ValueError, "range is"),
        (lambda c: c.multiply([1], [1], rounding="up"), ValueError, "'up'.*'to_zero'"),
        (lambda c: c.upload([1], transport="fast"), ValueError, "'fast'.*'shared'"),
        (lambda c: c.shared_array((-1, 2), "u1"), ValueError, "negative"),
        (lambda c: c.run(clserve.Pipeline()), ValueError, "no steps"),
    ],
)
def test_bad_arguments_are_named(client, call, error, message):
    with pytest.raises(error, match=message):
        call(client)


def test_a_device_array_compares_by_its_elements(client):
    values = client.upload(np.uint8([5, 7]))
    assert_same(values == 7, np.array([False, True]))
    assert_same(values != values, np.array([False, False]))
    assert 7 in values and (int(values[0]), float(values[1])) == (5, 7.0)


def test_integer_edges_past_int64_do_not_wrap(client):
    _, edges = client.histogram(np.uint8([1]), clserve.IntegerBins(2, 2**63 - 1, 4))
    assert edges.tolist() == [2**63 - 1, 2**63 + 1, 2**63 + 3]


def test_counts_are_int64_wherever_they_go(client):
    values, bins = np.uint8([0, 0, 1]), clserve.IntegerBins(2, 0, 2)
    result, kept = client.histogram(values, bins), client.histogram(values, bins, keep=True)
    pipeline = clserve.Pipeline()
    pipeline.slice(pipeline.histogram(values, bins), np.s_[:])
    for counts in result.counts, kept.counts, kept.counts[:], client.run(pipeline):
        assert_same(np.diff(counts), np.int64([-1]))
    assert result.below - result.above - result.nan - 1 == -1


def test_an_unknown_keyword_names_the_function(client):
    with pytest.raises(TypeError, match=r"^Client\(\) got an unexpected keyword argument 'tokn'"):
        clserve.Client(tokn="secret")
    pipeline = clserve.Pipeline()
    pipeline.histogram([1])
    arguments = {
        **dict.fromkeys(["devices", "server_info", "list_indexes"], ()),
        **dict.fromkeys(["histogram", "upload", "share", "create_index"], ([[1]],)),
        **dict.fromkeys(["get_index", "delete_index"], ("name",)),
        **dict.fromkeys(["multiply", "slice"], ([1], 0)),
        "knn": ([[1]], [[1]], 1),
        "run": (pipeline,),
        "download": (client.upload([1]),),
        "shared_array": (1, "u1"),
    }
    for method, given in arguments.items():
        with pytest.raises(TypeError, match=rf"^Client\.{method}\(\) got .* argument 'timeuot'"):
            getattr(client, method)(*given, timeuot=1)


def test_a_pipeline_scales_float32_distances_by_a_number(client):
    pipeline = clserve.Pipeline()
    _, distances = pipeline.knn(np.float32([[0], [3]]), [[1]], 2)
    pipeline.multiply(distances, 2)
    assert_same(client.run(pipeline), np.float32([[2, 4]]))


def test_a_histogram_can_be_pickled(client):
    result = client.histogram(np.uint8([1, 1, 9]), clserve.IntegerBins(2, 0, 4))
    copy = pickle.loads(pickle.dumps(result))
    assert ([part.tolist() for part in copy], copy.above) == ([[2, 0], [0, 2, 4]], 1)


def test_ids_may_be_any_sequence_and_an_index_names_itself(client):
    points = np.eye(2, dtype=np.float32)
    index = client.create_index(points, "narrow-ids", ids=array.array("h", [7, -8]))
    assert client.knn(index, points, 1).indices.tolist() == [[7], [-8]]
    client.delete_index(index)
    assert index.name not in [listed.name for listed in client.list_indexes()]


def test_the_common_fields_of_a_run_can_be_sent_with_any_operation():
    common = pb.RunRequest(
        device="gpu", keep=True, lease_seconds=2, delivery={"keep_above_bytes": 3}
    )
    for operation in pb.Step.DESCRIPTOR.fields:
        request = getattr(pb, operation.message_type.name).FromString(common.SerializeToString())
        assert str(request) == str(common), operation.name
