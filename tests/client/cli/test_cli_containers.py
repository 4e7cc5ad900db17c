"""FITS and HDF5 files, as astropy and h5py write them."""

import gzip
import os
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from numpy.testing import assert_array_equal

from launcher import BIN

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
MATRIX = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture(autouse=True)
def in_folder(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)


def extremes(dtype):
    is_float = np.dtype(dtype).kind == "f"
    limits = np.finfo(dtype) if is_float else np.iinfo(dtype)
    others = [np.nan, -np.inf, limits.smallest_subnormal] if is_float else [0, 1, 100]
    return np.array([limits.min, limits.max, 7, *others], dtype).reshape(2, 3)


def check(cli, path, expected, *flags, **options):
    cli.run("slice", path, "...", "-o", "read.npy", *flags, **options)
    native = expected.astype(expected.dtype.newbyteorder("="))
    assert_array_equal(np.load("read.npy"), native, strict=True)


def refusal(cli, path, *flags):
    return cli.error("slice", path, "...", *flags)


def test_fits_images_of_every_type(cli):
    arrays = {dtype: extremes(dtype)[None] for dtype in [*INTEGERS, "float32", "float64"]}
    images = [fits.ImageHDU(array, name=dtype) for dtype, array in arrays.items()]
    fits.HDUList([fits.PrimaryHDU(), *images]).writeto("a.fits")
    for dtype, array in arrays.items():
        check(cli, "a.fits", array, "--hdu", dtype)


def test_a_fits_image_is_scaled_and_its_blanks_are_nan(cli):
    stored = np.array([[-32768, 0, 3]], np.int16)
    for header, expected in [
        ({"BSCALE": 0.25, "BZERO": 1e9}, stored * 0.25 + 1e9),
        ({"BLANK": -32768}, np.array([[np.nan, 0, 3]], np.float32)),
        ({"BZERO": 32768, "BLANK": 0}, np.array([[0, np.nan, 32771]], np.float32)),
        ({"BSCALE": 2, "BLANK": 3}, np.array([[-65536, 0, np.nan]])),
    ]:
        image = fits.PrimaryHDU(stored)
        image.header.update(header)
        image.writeto("a.fits", overwrite=True)
        assert_array_equal(fits.getdata("a.fits", do_not_scale_image_data=True), stored)
        check(cli, "a.fits", expected)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("int16", {"compression_type": "RICE_1"}),
        ("uint16", {"compression_type": "RICE_1", "tile_shape": (7, 9)}),
        ("int32", {"compression_type": "HCOMPRESS_1"}),
        ("uint8", {"compression_type": "PLIO_1"}),
        ("float32", {"compression_type": "RICE_1", "quantize_method": 1, "dither_seed": 1}),
        ("float64", {"compression_type": "GZIP_2", "quantize_level": 0}),
    ],
)
def test_compressed_fits_images(cli, dtype, options):
    pixels = np.random.default_rng(1).uniform(0, 200, (20, 30)).astype(dtype)
    if "float" in dtype:
        pixels[3, 4] = np.nan
        pixels[5, 6] = np.inf if "quantize_level" in options else 0
    fits.CompImageHDU(pixels, **options).writeto("a.fits.fz")
    check(cli, "a.fits.fz", fits.getdata("a.fits.fz"))


def test_blanks_in_a_compressed_fits_image(cli):
    image = fits.CompImageHDU(np.array([[1, -9], [3, 4]], np.int16))
    image.header["BLANK"] = -9
    image.writeto("a.fits")
    check(cli, "a.fits", np.array([[1, np.nan], [3, 4]], np.float32))


def test_one_of_several_hdus_must_be_picked(cli):
    images = [fits.ImageHDU(MATRIX + i, name=name) for i, name in enumerate(["SCI", "SCI", "ERR"])]
    fits.HDUList([fits.PrimaryHDU(), *images]).writeto("a.fits")
    assert "3 HDUs with data: 1, 2, ERR; pick one with --hdu" in refusal(cli, "a.fits")
    assert "give a number" in refusal(cli, "a.fits:SCI")
    assert "no HDU '0' with data; it has 1, 2, ERR" in refusal(cli, "a.fits", "--hdu", "0")
    assert cli.json("subtract", "a.fits:err", "a.fits", "--hdu", "2")["difference"] == [[1, 1]] * 3
    assert "--hdu is for FITS files" in refusal(cli, "points.csv", "--hdu", "1")
    assert "only FITS and HDF5 files have parts" in refusal(cli, "points.csv:1")


def test_cfitsio_never_interprets_a_name(cli):
    fits.writeto("a.fits", MATRIX)
    assert "No such file" in refusal(cli, "a.fits[0]")
    assert "No such file" in refusal(cli, "file://a.fits")
    for i, name in enumerate(["a.fits[1:1,*]", "a.fits(copy.fits)", "a.fits:0", "mem:"]):
        fits.writeto("other", MATRIX + 1 + i)
        os.rename("other", name)
        check(cli, name, MATRIX + 1 + i)
    assert not os.path.exists("copy.fits")


def test_whole_files_come_through_gzip_and_pipes_and_cut_ones_are_refused(cli):
    fits.HDUList([fits.PrimaryHDU(MATRIX), fits.ImageHDU(np.ones(999))]).writeto("a.fits")
    with h5py.File("a.h5", "w") as file:
        file["m"] = MATRIX
    for path, flags in [("a.fits", ["--hdu", "0"]), ("a.h5", [])]:
        whole = (cli.folder / path).read_bytes()
        check(cli, "-", MATRIX, *flags, stdin=gzip.compress(whole))
        for size in (20, len(whole) // 3, len(whole) // 2, len(whole) - 5):
            if size % 2880 != 0:
                (cli.folder / "cut").write_bytes(whole[:size])
                assert any(word in refusal(cli, "cut") for word in ("truncated", "damaged"))


@pytest.fixture(params=["t.fits", "t.h5"])
def table(request):
    """The name of a file with columns of many kinds."""
    columns = {
        "name": ["a b", "=c"],
        "big": np.array([2**63 - 1, 5]),
        "huge": np.array([2**64 - 1, 1], np.uint64),
        "x": np.array([0.1, 2], np.float32),
        "y": np.array([3, 65535], np.uint16),
        "vector": np.array([[1, 2, 3], [4, 5, 6]], np.float32),
        "year": MaskedColumn([2021, 0], mask=[False, True]),
        "seen": [True, False],
        "wave": [1j, 2j],
    }
    options = {"path": "rows", "serialize_meta": True} if "h5" in request.param else {}
    Table(columns).write(request.param, **options)
    return request.param


def test_the_columns_of_a_table_keep_their_values(cli, table):
    x = np.float32(0.1)
    check(cli, table, np.array([[1, 2, 3], [4, 5, 6]], np.float32), "--columns", "vector")
    check(cli, table, np.array([[3, x], [65535, 2]], float), "--columns", "Y,4")
    check(cli, table, np.array([[2**63 - 1, 3], [5, 65535]]), "--columns", "big,y")
    check(cli, table, np.array([[2**64 - 1], [1]], np.uint64), "--columns", "huge")
    check(cli, table, np.array([[2021], [np.nan]]), "--columns", "year", "--missing", "nan")
    check(cli, table, np.array([[1], [0]], np.int8), "--columns", "seen", "--dtype", "int8")
    cli.run("slice", table, ":1", "--columns", "y,vector", "-o", "named.csv")
    assert (cli.folder / "named.csv").read_text().startswith('y,"vector[0]","vector[1]"')

    for flags, message in [
        ([], "'name' is text"),
        (["--columns", "wave"], "'wave' holds"),
        (["--columns", "year"], "row 1 of 'year' is a missing value; pass --missing"),
        (["--columns", "big,x"], "row 0 of 'big' does not fit float64 exactly"),
        (["--columns", "y", "--dtype", "int16"], "row 1 of 'y' does not fit int16"),
    ]:
        assert message in refusal(cli, table, *flags)


def test_a_table_gives_an_index_its_ids_and_attributes(cli, table, name):
    create = ["index", "create", name, table, "--columns", "x,y", "--ids-column"]
    assert "row 0 of 'huge' does not fit int64" in cli.error(*create, "huge")
    assert "each row needs an id" in cli.error(*create, "year")
    cli.run(*create, "name", "--attributes", "big,year,seen,huge:string")
    cli.run("index", "upsert", name, table, "--ids-column", "name")
    assert cli.json("index", "get", name, "--id", "a b", "--id", "=c")["attributes"] == {
        "big": [2**63 - 1, 5],
        "huge": [str(2**64 - 1), "1"],
        "seen": [True, False],
        "year": [2021, None],
    }
    assert cli.json("knn", "--index", name, "--queries", table)["ids"] == [["a b"], ["=c"]]


def test_scaled_and_ascii_fits_tables(cli):
    scaled = fits.BinTableHDU.from_columns([fits.Column("v", "I", array=[1, -3])])
    scaled.header.update(TSCAL1=0.5, TZERO1=10)
    text = fits.TableHDU.from_columns(
        [
            fits.Column("n", "I18", array=[2**55 + 1, -99], null="-99".rjust(18)),
            fits.Column("r", "E20.12", array=[0.123456789012, 2]),
        ]
    )
    fits.HDUList([fits.PrimaryHDU(), scaled, text]).writeto("a.fits")
    check(cli, "a.fits:1", np.array([[10.5], [8.5]]))
    check(cli, "a.fits:2", np.array([[2**55 + 1], [7]]), "--columns", "n", "--missing", "7")
    check(cli, "a.fits:2", fits.getdata("a.fits", 2)["r"][:, None], "--columns", "r")


@pytest.mark.parametrize("libver", ["earliest", "v110"])
def test_hdf5_datasets_of_every_type_and_byte_order(cli, libver):
    types = [np.dtype(name) for name in [*INTEGERS, "float16", "float32", "float64"]]
    order = ">" if libver == "earliest" else "<"
    with h5py.File("a.h5", "w", libver=(libver, "v110")) as file:
        for dtype in types:
            stored = extremes(dtype).astype(dtype.newbyteorder(order))
            file.create_dataset(f"g/{dtype}", data=stored, compression="gzip", shuffle=True)
        file["scalar"] = 2.5
        file["mask"] = [True, False]
        file["alias"] = h5py.SoftLink("/scalar")
    for dtype in types:
        check(cli, "a.h5", extremes(dtype), "--dataset", f"/g/{dtype}")
    check(cli, "a.h5:alias", np.array(2.5))
    check(cli, "a.h5:mask", np.array([1, 0], np.uint8))
    assert "13 datasets with data: g/float16, " in refusal(cli, "a.h5")
    assert "--dataset" in refusal(cli, "a.h5")
    assert "no dataset 'absent'" in refusal(cli, "a.h5:absent")


def test_a_group_is_a_table_and_one_file_serves_several_inputs(cli, name):
    with h5py.File("a.h5", "w") as file:
        file["train"], file["test"] = MATRIX, MATRIX[:0:-1]
        file["words"] = ["één", "two", "three"]
        file["sky/name"] = np.array([b"first", b"2nd"])
        file["sky/ra"], file["sky/dec"] = np.radians([56.871, 0]), [24.105, -999]
        file["sky/ra"].attrs["units"] = "radians"
        file["sky/dec"].attrs["_FillValue"] = -999.0
    cli.run("index", "create", name, "a.h5", "--dataset", "train", "--ids", "a.h5:words")
    assert cli.json("knn", "--index", name, "--queries", "a.h5:test")["ids"] == [["three"], ["two"]]
    found = cli.json("cross-match", "a.h5:sky", "stars.csv", "-r", "1arcmin", "--missing", "nan")
    assert (found["left_id"], found["right_id"]) == (["first"], ["Alcyone"])
    check(cli, "a.h5:sky/dec", np.array([24.105, np.nan]))
    assert "is not a table" in refusal(cli, "a.h5:/")


def test_an_hdf5_file_cannot_reach_another(cli):
    with h5py.File("other.h5", "w") as file:
        file["m"] = MATRIX
    other = str(cli.folder / "other.h5")
    with h5py.File("a.h5", "w") as file:
        file["linked"] = h5py.ExternalLink(other, "/")
        file["alias"] = h5py.SoftLink("/linked/m")
        file.create_dataset("external", (8,), np.uint8, external=[(other, 0, 8)])
        layout = h5py.VirtualLayout(MATRIX.shape, MATRIX.dtype)
        layout[:] = h5py.VirtualSource(other, "m", MATRIX.shape)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("plugin", data=np.zeros(999), compression="lzf")
    # Opening a named pipe would block, and so fail the test by its timeout.
    os.remove(other)
    os.mkfifo(other)
    os.mkdir("plugins")
    os.mkfifo("plugins/liblzf.so")
    cli.env["HDF5_PLUGIN_PATH"] = str(cli.folder / "plugins")
    for dataset, message in [
        ("linked/m", "a link to another file"),
        ("alias", "a link to another file"),
        ("external", "lies in other files"),
        ("virtual", "lies in other files"),
        ("plugin", "needs the plugin for filter 32000"),
    ]:
        assert message in refusal(cli, f"a.h5:{dataset}")
    assert "3 datasets" in refusal(cli, "a.h5")


def test_hdf5_data_that_cannot_be_taken_as_it_is_stored_is_refused(cli):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("vast", (2**24, 2**24), np.float32, chunks=(8, 8))
        file["packed"] = np.int16([1, 2])
        file["packed"].attrs["scale_factor"] = 0.1
    assert "would not fit the memory" in refusal(cli, "a.h5:vast")
    assert "packed as in NetCDF" in refusal(cli, "a.h5:packed")


@pytest.mark.long
def test_a_large_dataset_makes_an_index_in_batches(cli, name):
    with h5py.File("a.h5", "w") as file:
        rows = file.create_dataset("m", (600_000, 128), np.float32, compression="gzip")
        rows[-1] = 1
    cli.run("index", "create", name, "a.h5")
    points = cli.json("index", "get", name, "--id", "599998", "--id", "599999")["points"]
    assert points == [[0] * 128, [1] * 128]


def test_other_files_need_neither_library_nor_module(cli):
    libraries = subprocess.check_output(["ldd", BIN / "clserve"], text=True)
    assert "libc.so" in libraries and "cfitsio" not in libraries and "hdf5" not in libraries

    fits.writeto("a.fits", MATRIX)
    os.mkdir("bin")
    alone = shutil.copy(BIN / "clserve", "bin")

    def run(path):
        command = [alone, "slice", path, "0"]
        return subprocess.run(command, env=cli.env, capture_output=True, text=True)

    assert run("points.csv").returncode == 0
    assert "the reader of FITS files did not load" in run("a.fits").stderr
