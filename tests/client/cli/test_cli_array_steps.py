"""Add, subtract, take, reduce and the histograms with a mask or weights, against NumPy."""

import math

import numpy as np
from PIL import Image

from launcher import ROOT

PHOTO, VIGNETTE = (
    np.asarray(Image.open(ROOT / "examples" / name)) for name in ["photo.png", "vignette.png"]
)
POINTS = np.loadtxt(ROOT / "examples/points.csv", delimiter=",", skiprows=1)


def test_a_grey_image_is_added_to_each_channel(cli):
    photo, grey = PHOTO.astype(int), VIGNETTE[..., None]
    added = cli.json("add", "photo.png", "vignette.png", "--output-dtype", "uint16")
    assert added["sum"] == (photo + grey).tolist()
    darker = cli.json("subtract", "photo.png", "vignette.png")
    assert darker["difference"] == np.maximum(photo - grey, 0).tolist()


def test_a_quantised_product(cli):
    np.save(cli.folder / "a.npy", np.int8([8, 127]))
    flags = ["--scale", "1/4", "--a-zero", 3, "--b-zero", -2, "--output-zero", -20]
    assert cli.json("multiply", "a.npy", "a.npy", *flags)["product"] == [-8, 127]


def test_a_table_of_one_column_is_a_lookup_table(cli):
    (cli.folder / "inverse.csv").write_text("".join(f"{255 - i}\n" for i in range(256)))
    cli.run("take", "inverse.csv", "photo.png", "--dtype", "uint8", "-o", "negative.png")
    assert np.array_equal(Image.open(cli.folder / "negative.png"), 255 - PHOTO)


def test_take_keeps_a_header_and_fills_or_refuses(cli):
    (cli.folder / "rows.csv").write_text("row\n2\n-1\n")
    cli.run("take", "points.csv", "rows.csv", "--fill", "nan", "-o", "taken.csv")
    taken = np.genfromtxt(cli.folder / "taken.csv", delimiter=",", names=True)
    np.testing.assert_array_equal(taken["z"], [POINTS[2, 2], np.nan])
    assert "indices has -1" in cli.error("take", "points.csv", "rows.csv")


def test_reduce(cli):
    assert cli.json("reduce", "sum", "photo.png")["output"] == PHOTO.sum()
    assert cli.json("reduce", "max", "points.csv", "--axis", 0)["output"] == POINTS.max(0).tolist()
    means = cli.json("reduce", "mean", "photo.png", "--axis", "0,1")["output"]
    assert means == PHOTO.mean((0, 1)).tolist()


def test_a_grey_mask_applies_to_each_channel(cli):
    np.save(cli.folder / "mask.npy", (VIGNETTE > 200).astype(np.float32))
    counts = cli.json("histogram", "photo.png", "--mask", "mask.npy")["counts"]
    assert counts == [np.bincount(c, minlength=256).tolist() for c in PHOTO[VIGNETTE > 200].T]


def test_weights_come_from_a_column(cli):
    words = ["histogram", "points.csv", "--edges", "-inf,0,inf", "--weights-column", "z"]
    x, z = POINTS[:, 0], POINTS[:, 2]
    expected = [math.fsum(z[x < 0]), math.fsum(z[x >= 0])]
    assert cli.json(*words, "--columns", "x")["counts"] == expected
    chart = cli.run(*words, "--columns", "x")[0]
    assert all(f"{total:.6g}" in chart for total in expected)
    assert "--weights-column needs --columns" in cli.error(*words)


def test_histogramdd_of_columns_channels_and_files(cli):
    expected, edges = np.histogramdd(POINTS[:, :2], [3, 4], [(-1, 1)] * 2)
    flags = ["--bins", "3,4", "--range", "-1:1"]
    np.save(cli.folder / "x.npy", POINTS[:, 0])
    np.savetxt(cli.folder / "y.csv", POINTS[:, 1])
    for inputs in (["points.csv", "--columns", "x,y"], ["x.npy", "y.csv"]):
        result = cli.json("histogramdd", *inputs, *flags)
        assert result["counts"] == expected.tolist()
        assert result["edges"] == [axis.tolist() for axis in edges]
        assert result["outside"] == len(POINTS) - expected.sum()

    weighted = np.histogramdd(PHOTO.reshape(-1, 3), [[0, 99, 255]] * 3, weights=VIGNETTE.ravel())
    result = cli.json(
        "histogramdd", "photo.png", "--edges", "0,99,255", "--weights", "vignette.png"
    )
    assert result["counts"] == weighted[0].tolist()
    assert "2 or 3 columns" in cli.error("histogramdd", "vignette.png")
    assert "--bins has 2 entries" in cli.error("histogramdd", "photo.png", "--bins", "2,2")
