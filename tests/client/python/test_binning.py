"""A histogram's edges stay exact: big integers, infinities, dates and durations."""

import datetime
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import clserve

T, S = 1_700_000_000_000_000_001, 10**9
DAYS = np.array(["2024-01-31", "2024-02-01", "2024-02-29", "2024-03-02"], "M8[D]")
MONTHS = np.arange("2024-01", "2024-04", dtype="M8[M]")


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integers_beyond_float64(client, dtype):
    start = T if dtype is np.int64 else 2**64 - 3 * S - 1
    values = np.array([start + S - 1, start + S, start + 2 * S + 1], dtype)
    edges = [start, start + S, start + 2 * S]
    for arguments in [edges], [np.array(edges, dtype)], [2, (edges[0], edges[-1])]:
        result = client.histogram(values, *arguments)
        assert (result.counts.tolist(), result.above) == ([1, 1], 1)
        assert result.edges.tolist() == edges


@pytest.mark.parametrize("edge", [10**30, 10**31, -(10**30), -(10**31)])
def test_integers_beyond_64_bits_divide_floats_exactly(client, edge):
    values = [math.nextafter(edge, -math.inf), float(edge), math.nextafter(edge, math.inf)]
    assert client.histogram(values, [edge, math.inf]).below == sum(v < edge for v in values)
    assert client.histogram(values, [-math.inf, edge]).above == sum(v > edge for v in values)


@pytest.mark.parametrize(
    "bounds", [(0.1, 0.7), (-3e300, 1e-9), (1, 1 + 2.0**-30), (1, 1 + 2.0**-41), (5, 5), None]
)
@pytest.mark.parametrize("bins", [1, 2, 999])
def test_equal_bins_have_numpys_edges_though_only_two_are_sent(client, bins, bounds):
    edges = np.histogram_bin_edges([0.3, 7], bins, bounds)
    values = np.concatenate([edges, np.nextafter(edges[1:], -np.inf)])
    result = client.histogram(values, bins, bounds)
    assert len(result._response.edges) == 2
    assert_array_equal(result.edges, edges)
    assert_array_equal(result.counts, np.histogram(values, edges)[0])


def test_infinite_outer_edges(client):
    values = [-np.inf, -1, 0, np.inf, np.nan]
    assert client.histogram(values, [-np.inf, 0, np.inf]).counts.tolist() == [2, 2]
    counts, edges = client.histogram([T - 1, T, T], [-np.inf, T, np.inf])
    assert (counts.tolist(), edges.tolist()) == ([1, 2], [-np.inf, T, np.inf])


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        DAYS.astype(">M8[s]"),
        DAYS.tolist(),
        pd.Series(DAYS.astype("M8[ns]")),
        pa.array(DAYS),
        pl.Series(DAYS),
    ],
    ids=lambda values: type(values).__module__,
)
@pytest.mark.parametrize(
    "bins",
    [MONTHS, MONTHS.tolist(), pd.date_range("2024-01-01", periods=3, freq="MS")],
    ids=["numpy", "list", "pandas"],
)
def test_dates_by_month(client, values, bins):
    result = client.histogram(values, bins)
    assert (result.counts.tolist(), result.above) == ([1, 2], 1)
    assert_array_equal(result.edges, MONTHS)


@pytest.mark.parametrize("unit", ["D", "ns"])
@pytest.mark.parametrize("bounds", [None, (datetime.date(2024, 1, 1), DAYS[-1])])
def test_edges_of_equal_bins_explain_the_counts_of_dates(client, unit, bounds):
    values = DAYS.astype(f"M8[{unit}]")
    counts, edges = client.histogram(values, 7, bounds)
    assert (edges.dtype, edges[-1]) == (values.dtype, DAYS[-1])
    assert_array_equal(counts, np.bincount(np.searchsorted(edges[1:-1], values, "right"), None, 7))


def test_nanoseconds_and_time_zones_count(client):
    noon = pd.Timestamp("2024-06-01 12:00:00.000000001", tz="Europe/Paris")
    values = pd.Series([noon - pd.Timedelta(1), noon])
    start = datetime.datetime(2024, 6, 1, 10, tzinfo=datetime.timezone.utc)
    for held in values, pa.array(values), pl.from_arrow(pa.array(values)):
        counts, edges = client.histogram(held, [start, noon, noon + pd.Timedelta(1)])
        assert (counts.tolist(), edges[0]) == ([1, 1], np.datetime64("2024-06-01T10"))


def test_durations(client):
    bins = [datetime.timedelta(0), np.timedelta64(1500, "ms"), pd.Timedelta(minutes=1)]
    assert client.histogram(np.array([1, 2, 60], "m8[s]"), bins).counts.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("values", "arguments", "message"),
    [
        (DAYS, [[0, 1]], "values holds dates, so bins must too"),
        (DAYS, [2, (0, 1)], "values holds dates, so range must too"),
        ([1, 2], [MONTHS], "values holds numbers, so bins must too"),
        (DAYS - DAYS[0], [MONTHS], "values holds durations"),
        (pd.DatetimeIndex(DAYS, tz="Asia/Tokyo"), [MONTHS], "dates with a time zone, so bins"),
        (np.array(["NaT"], "M8[s]"), [MONTHS], "values has missing values"),
        (np.array(["3000"], "M8[Y]"), [MONTHS.astype("M8[ns]")], "no one unit of time"),
        (DAYS, [clserve.IntegerBins(2, 0, 2)], "IntegerBins"),
        ([1], [2, (0, 1, 2)], "range is .* a pair"),
        (DAYS - DAYS[0], [[datetime.timedelta(0), datetime.timedelta.max]], "cannot hold"),
        ([1], [2.5], "bins is 2.5"),
        ([1], [[0, 10**400]], "bins has 1000"),
    ],
)
def test_refusals(client, values, arguments, message):
    with pytest.raises(clserve.ConversionError, match=message):
        client.histogram(values, *arguments)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_may_have_infinite_outer_edges(client, zone):
    times = pd.Series(pd.to_datetime(["1700-01-01", "2024-02-01", "2250-01-01"])).dt.tz_localize(
        zone
    )
    middle = pd.Timestamp("2024-02-01", tz=zone)
    for bins, counts in [
        ([-np.inf, middle, np.inf], [1, 2]),
        (np.array([middle, np.inf], object), [2]),
        ((-np.inf, middle), [2]),
        ([-np.inf, np.inf], [3]),
    ]:
        result = client.histogram(times, bins)
        assert result.counts.tolist() == counts
        assert client.histogram(times.to_numpy("M8[us]"), result.edges).counts.tolist() == counts
