"""Whole jobs that are each one call on resident data, checked against NumPy."""

import numpy as np

import clserve


def test_calibrating_and_equalising_a_frame(client):
    rng = np.random.default_rng(0)
    raw = rng.integers(0, 4096, (480, 640), np.uint16)
    dark = rng.integers(90, 110, (400, 600), np.uint16)
    flat = rng.uniform(0.05, 0.06, (400, 600)).astype(np.float32)
    mask = rng.random((400, 600)) < 0.9
    gain = 255 / int(mask.sum())

    pipeline = clserve.Pipeline()
    crop = pipeline.slice(client.upload(raw), np.s_[40:440, 20:620])
    frame = pipeline.multiply(crop - client.upload(dark), client.upload(flat), dtype=np.uint8)
    counts = pipeline.histogram(frame, mask=client.upload(mask))
    # A product with a triangle of ones, summed along its rows, is a running sum.
    running = pipeline.reduce(counts * client.upload(np.tri(256)), "sum", axis=1)
    lookup = pipeline.take(pipeline.multiply(running, gain, dtype=np.uint8), frame)
    histogram, equalised = client.run(pipeline, [counts, lookup])

    light = np.maximum(raw[40:440, 20:620], dark) - dark
    calibrated = np.rint(light * flat).astype(np.uint8)
    expected = np.bincount(calibrated[mask], minlength=256)
    assert np.array_equal(histogram.counts, expected)
    assert np.array_equal(equalised, np.rint(np.cumsum(expected) * gain)[calibrated])


def test_mapping_a_catalogue(client):
    catalogue = np.random.default_rng(0).uniform([0, -90, 0], [360, 90, 1], (100_000, 3))
    on_device = client.upload(catalogue)
    sky = [(0, 360), (-90, 90)]

    pipeline = clserve.Pipeline()
    ra, dec, flux = (pipeline.slice(on_device, np.s_[:, column]) for column in range(3))
    pipeline.histogramdd([ra, dec], [72, 36], sky, weights=flux)
    brightness, edges = client.run(pipeline)

    expected, expected_edges = np.histogramdd(
        catalogue[:, :2], [72, 36], sky, weights=catalogue[:, 2]
    )
    assert np.allclose(brightness, expected, rtol=1e-14, atol=0)
    assert all(map(np.array_equal, edges, expected_edges))


def test_a_quantised_product_of_all_pairs(client):
    values = np.arange(-128, 128).astype(np.int8)
    column, row = client.upload(values[:, None]), client.upload(values)
    scale = float(np.float32(0.02 * 0.05 / 0.1))

    product = client.multiply(column, row, scale=scale, a_zero=3, b_zero=-7, output_zero=11)

    exact = (values[:, None] - 3.0) * (values + 7.0) * scale  # float64 holds these products.
    assert np.array_equal(product, np.clip(np.rint(exact) + 11, -128, 127).astype(np.int8))
