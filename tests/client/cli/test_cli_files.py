"""Arrays and tables pass whole through clserve's input and output files."""

import gzip
import resource
import signal

import numpy as np
import pytest
from cli_program import assert_reads

RANDOM = np.random.default_rng(1)
RGBA = RANDOM.integers(0, 256, (37, 53, 4), np.uint8)
RGB = RGBA[..., :3]
RGB16 = RANDOM.integers(0, 65536, (37, 53, 3), np.uint16)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<u2", ">u2", ">f8"])
def test_npy_in_fortran_order(cli, version, dtype):
    with (cli.folder / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(RGB16, dtype), version)
    assert_reads(cli, "a.npy", RGB16.astype(dtype[1:]))


@pytest.mark.parametrize("order", "CF")
def test_an_npy_that_several_threads_turn(cli, order):
    array = RANDOM.normal(size=(1031, 37, 17))
    np.save(cli.folder / "a.npy", array.astype(">f8", order=order))
    assert_reads(cli, "a.npy", array)


def test_fvecs(cli):
    rows = np.zeros(200_003, [("length", "<i4"), ("values", "<f4", 5)])
    rows["length"], rows["values"] = 5, RANDOM.normal(size=(len(rows), 5))
    rows.tofile(cli.folder / "a.fvecs")
    assert_reads(cli, "a.fvecs", rows["values"])


def test_tables_keep_every_bit(cli):
    values = RANDOM.normal(size=(20, 3)) * 10.0 ** RANDOM.integers(-300, 300, (20, 3))
    np.savetxt(cli.folder / "a.txt", values, header="x y z")
    assert_reads(cli, "a.txt", values)
    cli.run("slice", "a.txt", ":", "--columns", "z,x", "-o", "b.tsv")
    np.testing.assert_array_equal(np.loadtxt(cli.folder / "b.tsv", skiprows=1), values[:, [2, 0]])


@pytest.mark.parametrize(
    ("index", "text"),
    [
        (":", 'x,"y, m",z\n1,2,3\n'),
        (":, ::-2", "z,x\n3,1\n"),
        ("..., -2:-1", '"y, m"\n2\n'),
        ("0", "1\n2\n3\n"),
    ],
)
def test_a_slice_of_a_table_keeps_its_names(cli, index, text):
    cli.run("slice", "-", index, "-o", "b.csv", stdin=b'x,"y, m",z\n1,2,3\n')
    assert (cli.folder / "b.csv").read_text() == text


def test_a_product_of_tables_keeps_its_names_as_text(cli):
    (cli.folder / "a.csv").write_text("x,=y\n2,3\n")
    cli.run("multiply", "-", "a.csv", "-o", "b.csv", stdin=b"10\n")
    assert (cli.folder / "b.csv").read_text() == 'x,"\'=y"\n20,30\n'


def test_the_empty_lines_of_one_column_keep_rows_in_step(cli):
    (cli.folder / "a.csv").write_text("x\n1\n\n3\n")
    result = cli.json("multiply", "a.csv", "-", "--missing", "nan", stdin=b"x\n10\n20\n\n")
    assert result["product"] == [[10], ["NaN"], ["NaN"]]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("rows", [[[0, 1, 2], [1, 7, 2]], [[1.125, 2], [3, -4.375]]])
def test_a_table_that_it_wrote_needs_no_flag(cli, name, rows):
    np.save(cli.folder / "a.npy", rows)
    cli.run("slice", "a.npy", ":", "-o", name)
    assert cli.json("slice", name, ":")["output"] == rows
    delimiter = "," if name == "a.csv" else "\t"
    assert np.loadtxt(cli.folder / name, np.array(rows).dtype, delimiter=delimiter).tolist() == rows


def test_standard_input(cli):
    assert cli.json("slice", "-", "1", stdin=b"x;y\n1;2\n0,5;4\n")["output"] == [0.5, 4]
    assert cli.json("slice", "-", "-1", stdin=b"1 2\n" * 100_000 + b"3 4")["output"] == [3, 4]


def test_a_bad_file_is_named_with_the_place(cli):
    (cli.folder / "ragged.csv").write_text("1,2\n3\n4,5\n")
    (cli.folder / "cut.png").write_bytes((cli.folder / "photo.png").read_bytes()[:999])
    assert "ragged.csv: line 2 has 1 column" in cli.error("histogram", "ragged.csv")
    assert "cut.png: the PNG is truncated: it ends at byte 999" in cli.error("histogram", "cut.png")
    assert "absent.npy: No such file" in cli.error("histogram", "absent.npy")
    assert "is for tables" in cli.error("histogram", "photo.png", "--columns", "1")


def test_an_output_is_whole_or_absent(cli):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (cli.folder / "old.npy").write_text("old")
    before = set(cli.folder.iterdir())
    words = ["slice", "photo.png", "...", "-o", "old.npy"]
    cli.run(*words, preexec_fn=limit_file_size, status=-signal.SIGXFSZ)
    search = ["knn", "--points", "points.csv", "--queries", "queries.csv"]
    assert "PNG holds" in cli.error(*search, "-o", "old.npy", "--distances", "new.png")
    assert "No such file" in cli.error(*search, "-o", "absent/new.npy")
    assert "must end in" in cli.error(*search, "-o", "new.bmp")
    assert set(cli.folder.iterdir()) == before
    assert (cli.folder / "old.npy").read_text() == "old"


def test_an_input_is_replaced_through_a_link_and_keeps_its_mode(cli):
    path = cli.folder / "a.npy"
    np.save(path, RGB)
    path.chmod(0o600)
    (cli.folder / "link.npy").symlink_to(path)
    cli.run("slice", "a.npy", "::-1", "-o", "link.npy")
    np.testing.assert_array_equal(np.load(path), RGB[::-1])
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("text", "flag", "rows"),
    [
        ("0,1\n3,4\n", "--header", [[3, 4]]),
        ("0,1\n3,4\n", "--no-header", [[0, 1], [3, 4]]),
        ("price\n1,5\n", "--decimal ,", [[1.5]]),
        ("price\n1,5\n", "--delimiter ,", [[1, 5]]),
        ("x,y\n,\n3,4\n", "--skip-blank-rows", [[3, 4]]),
        ("x,t\nm,s\n3,4\n", "--units", [[3, 4]]),
        ("a,x\n#f00,1\nred,2\n", "--no-comments", [[1], [2]]),
        ("a,x\n#f00,1\nred,2\n", "--comments", [[2]]),
    ],
)
def test_a_table_with_two_readings_names_the_flag_that_settles_it(cli, text, flag, rows):
    (cli.folder / "a.csv").write_text(text)
    words = ["slice", "a.csv", "...", *(["--columns", "x"] if "#" in text else [])]
    assert flag in cli.error(*words)
    assert cli.json(*words, *flag.split())["output"] == rows


def test_a_blank_row_changes_no_histogram(cli):
    words = ["histogram", "-", "--edges", "0,9"]
    assert cli.json(*words, stdin=b"x,y\n1,1\n,\n5,5\n")["counts"] == [4]
    assert cli.json(*words, "--missing", "nan", stdin=b"x,y\n1,1\n,\n5,5\n")["nan"] == [2]


def test_gzip(cli):
    for name in ["points.csv", "photo.png"]:
        packed = gzip.compress((cli.folder / name).read_bytes())
        (cli.folder / f"{name}.gz").write_bytes(packed)
        expected = cli.json("slice", name, ":5")["output"]
        assert cli.json("slice", f"{name}.gz", ":5")["output"] == expected
        assert cli.json("slice", "-", ":5", stdin=packed)["output"] == expected


@pytest.mark.parametrize(
    ("extension", "dtype", "rows"),
    # These counts of rows start the file with the signatures of gzip and of TIFF.
    [("fbin", "<f4", 3), ("ibin", "<i4", 3), ("u8bin", "u1", 0x8B1F), ("i8bin", "i1", 0x2A4949)],
)
def test_bin_files(cli, extension, dtype, rows):
    matrix = (np.arange(2 * rows) - 2).astype(dtype).reshape(rows, 2)
    path = cli.folder / f"base.{extension}"
    path.write_bytes(np.array(matrix.shape, "<u4").tobytes() + matrix.tobytes())
    cli.run("slice", path, ":", "-o", "read.npy")
    np.testing.assert_array_equal(np.load(cli.folder / "read.npy"), matrix, strict=True)

    path.write_bytes(np.array([4, 2], "<u4").tobytes() + matrix[:3].tobytes())
    assert "truncated" in cli.error("slice", path, ":")


def test_ground_truth_with_distances_is_named(cli):
    ids, distances = np.zeros((5, 2), "<i4"), np.ones((5, 2), "<f4")
    (cli.folder / "truth.ibin").write_bytes(
        b"".join(map(bytes, [np.uint32([5, 2]), ids, distances]))
    )
    assert "distances that follow its ids" in cli.error("slice", "truth.ibin", ":")
