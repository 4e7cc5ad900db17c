"""clserve reads the images that Pillow and tifffile write, and they read what it writes."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from cli_program import assert_reads
from PIL import Image, ImageOps

RANDOM = np.random.default_rng(1)
RGBA = RANDOM.integers(0, 256, (37, 53, 4), np.uint8)
RGB = RGBA[..., :3]
RGB16 = RANDOM.integers(0, 65536, (37, 53, 3), np.uint16)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize(
    ("mode", "read_as"),
    [("L", "L"), ("LA", "LA"), ("RGB", "RGB"), ("RGBA", "RGBA"), ("P", "RGB"), ("1", "L")],
)
def test_image_modes(cli, suffix, mode, read_as):
    image = Image.fromarray(RGBA if "A" in mode else RGB).convert(mode)
    image.save(cli.folder / f"a.{suffix}")
    expected = np.asarray(image if (mode, suffix) == ("P", "tiff") else image.convert(read_as))
    assert_reads(cli, f"a.{suffix}", expected)
    cli.run("slice", "read.npy", "...", "-o", f"b.{suffix}")
    np.testing.assert_array_equal(Image.open(cli.folder / f"b.{suffix}"), expected)


def test_a_tiff_is_never_inverted_or_coloured(cli):
    green = np.zeros((3, 256), np.uint16)
    green[1] = np.arange(256) * 256
    for grey, options in [
        (RGB[..., 0], {"photometric": "miniswhite"}),
        (RGB16[..., 0], {"photometric": "miniswhite"}),
        (RGB[..., 0], {"imagej": True, "colormap": green}),
    ]:
        tifffile.imwrite(cli.folder / "a.tif", grey, **options)
        assert_reads(cli, "a.tif", grey)


@pytest.mark.parametrize("layout", [{}, {"tile": (16, 32)}, {"compression": "zlib"}], ids=str)
def test_a_boolean_tiff_masks_an_image(cli, layout):
    mask = RGB[..., 0] > 128
    tifffile.imwrite(cli.folder / "mask.tif", mask, **layout)
    tifffile.imwrite(cli.folder / "a.tif", RGB16[..., 0])
    product = cli.json("multiply", "a.tif", "mask.tif", "--scale", "1/255")["product"]
    assert product == (RGB16[..., 0] * mask).tolist()


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(("bits", "gain"), [(4, 17), (10, 1), (12, 1), (14, 1)])
def test_a_tiff_of_packed_bits(cli, bits, gain, byteorder):
    values = RGB16[..., 0] >> (16 - bits)
    digits = values[..., None] >> np.arange(bits)[::-1] & 1
    path = cli.folder / "a.tif"
    packed = np.packbits(digits.reshape(len(values), -1), axis=1)
    tifffile.imwrite(path, packed, byteorder=byteorder, metadata=None, rowsperstrip=5)
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(bits)
        file.pages[0].tags["ImageWidth"].overwrite(values.shape[1])
    assert_reads(cli, "a.tif", (values * gain).astype(np.uint8 if bits < 8 else np.uint16))


def test_a_tiff_compressed_as_jpeg_is_rgb(cli):
    Image.open(cli.folder / "photo.png").convert("YCbCr").save(
        cli.folder / "a.tif", compression="jpeg"
    )
    cli.run("slice", "a.tif", "...", "-o", "a.npy")
    photo = np.asarray(Image.open(cli.folder / "photo.png"), int)
    assert np.abs(np.load(cli.folder / "a.npy") - photo).mean() < 5


def test_a_tiffs_thumbnail_is_left_out_and_another_image_is_not(cli):
    grey = RGB16[..., 0]
    for pages in [[(grey, 0), (RGB[::4, ::4], 0)], [(RGB[::4, ::4], 1), (grey, 0)]]:
        with tifffile.TiffWriter(cli.folder / "a.tif") as writer:
            for page, kind in pages:
                writer.write(page, subfiletype=kind)
        assert_reads(cli, "a.tif", grey)
    with tifffile.TiffWriter(cli.folder / "a.tif") as writer:
        writer.write(grey)
        writer.write(grey[:30])
    assert "page 2 of the TIFF differs" in cli.error("histogram", "a.tif")
    with tifffile.TiffWriter(cli.folder / "a.tif") as writer:
        writer.write(np.ones((8, 8), np.uint8))
        writer.write(np.ones((4, 4), np.float32))
    assert "page 2 of the TIFF differs" in cli.error("histogram", "a.tif")


def test_a_stack_that_tifffile_stores_as_planes_keeps_its_axes(cli):
    stack = RANDOM.integers(0, 65536, (3, 5, 6), np.uint16)
    tifffile.imwrite(cli.folder / "a.tif", stack, photometric="rgb", planarconfig="separate")
    assert_reads(cli, "a.tif", stack)


@pytest.mark.parametrize("kind", [{}, {"imagej": True}, {"ome": True}], ids=str)
def test_a_hyperstack_keeps_its_axes(cli, kind):
    stack = RANDOM.integers(0, 65536, (4, 3, 2, 5, 6), np.uint16)
    tifffile.imwrite(cli.folder / "a.tif", stack, metadata={"axes": "TZCYX"}, **kind)
    assert_reads(cli, "a.tif", stack)
    cli.run("slice", "a.tif", "...", "-o", "b.tif")
    np.testing.assert_array_equal(tifffile.imread(cli.folder / "b.tif"), stack, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_upright(cli, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    for name in ["a.jpg", "a.png"]:
        Image.fromarray(RGB).save(cli.folder / name, exif=exif)
        upright = np.asarray(ImageOps.exif_transpose(Image.open(cli.folder / name)))
        assert_reads(cli, name, upright)
    tag = (274, "H", 1, orientation)
    tifffile.imwrite(cli.folder / "a.tif", np.stack([RGB, ~RGB]), extratags=[tag])
    assert_reads(cli, "a.tif", np.stack([upright, ~upright]))


def test_an_animated_png_is_refused(cli):
    Image.fromarray(RGB).save(
        cli.folder / "a.png", save_all=True, append_images=[Image.fromarray(~RGB)]
    )
    assert "animated, with 2 frames" in cli.error("histogram", "a.png")


def test_a_jpeg_is_read_unless_its_pixels_are_in_doubt(cli):
    path = cli.folder / "a.jpg"
    Image.fromarray(RGB).save(path)
    expected, clean = np.asarray(Image.open(path)), path.read_bytes()
    stray = clean.replace(b"\xff\xdb", b"stray\xff\xdb", 1)
    for harmless in [
        stray,
        clean.replace(b"JFIF\0\1", b"JFIF\0\2"),
        clean[:-2] + bytes(500) + clean[-2:],
    ]:
        path.write_bytes(harmless)
        assert_reads(cli, "a.jpg", expected)
    path.write_bytes(stray[:-200] + stray[-2:])
    assert "premature end of data" in cli.error("histogram", "a.jpg")


def test_png_palette_with_transparency(cli):
    Image.fromarray(RGBA).quantize(16).save(cli.folder / "a.png")
    assert_reads(cli, "a.png", np.asarray(Image.open(cli.folder / "a.png").convert("RGBA")))


def test_png_keeps_16_bits(cli):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 53, 37, 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in RGB16)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(rows), b"IEND"])
    (cli.folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    assert_reads(cli, "a.png", RGB16)
    cli.run("slice", "a.png", "..., 1", "-o", "green.png")
    np.testing.assert_array_equal(Image.open(cli.folder / "green.png"), RGB16[..., 1])


@pytest.mark.parametrize(("mode", "progressive"), [("RGB", False), ("RGB", True), ("L", False)])
def test_jpeg(cli, mode, progressive):
    photo = Image.open(cli.folder / "photo.png").convert(mode)
    photo.save(cli.folder / "a.jpg", progressive=progressive)
    expected = np.asarray(Image.open(cli.folder / "a.jpg"))
    assert_reads(cli, "a.jpg", expected)
    cli.run("slice", "a.jpg", "...", "-o", "b.jpg")
    assert np.abs(np.asarray(Image.open(cli.folder / "b.jpg"), int) - expected).mean() < 1


@pytest.mark.parametrize(
    "layout",
    [
        {"byteorder": ">"},
        {"bigtiff": True, "rowsperstrip": 5},
        {"tile": (16, 32), "compression": "zlib", "predictor": True},
        {"planarconfig": "separate", "rowsperstrip": 8},
        {"planarconfig": "separate", "tile": (16, 16)},
    ],
    ids=str,
)
def test_tiff_layouts(cli, layout):
    stored = np.moveaxis(RGB16, 2, 0) if "planarconfig" in layout else RGB16
    tifffile.imwrite(cli.folder / "a.tif", stored, photometric="rgb", metadata=None, **layout)
    assert_reads(cli, "a.tif", RGB16)


@pytest.mark.parametrize(
    "layout",
    [{}, {"rowsperstrip": 7}, {"tile": (48, 64), "planarconfig": "separate"}],
    ids=str,
)
def test_a_tiff_that_several_threads_read(cli, layout):
    stack = RANDOM.integers(0, 65536, (3, 501, 503, 3), np.uint16)
    stored = np.moveaxis(stack, 3, 1) if "planarconfig" in layout else stack
    tifffile.imwrite(cli.folder / "a.tif", stored, photometric="rgb", **layout)
    assert_reads(cli, "a.tif", stored)


def test_tiff_stack_of_floats(cli):
    stack = RANDOM.normal(size=(5, 6, 7))
    with tifffile.TiffWriter(cli.folder / "a.tif") as writer:
        writer.write(stack)
        writer.write(stack[0, ::2, ::2], subfiletype=1)
    assert_reads(cli, "a.tif", stack)
    cli.run("slice", "a.tif", "...", "-o", "b.tif")
    np.testing.assert_array_equal(tifffile.imread(cli.folder / "b.tif"), stack, strict=True)


def test_an_outdated_count_of_images_gets_a_note(cli):
    Image.new("L", (3, 2)).save(cli.folder / "stack.tif", description="ImageJ=1.54\nimages=9\n")
    assert "read only 1 of the 9 images" in cli.run("histogram", "stack.tif")[1]


@pytest.mark.parametrize(("mode", "message"), [("CMYK", "in CMYK"), ("LAB", "in Lab colour")])
def test_a_tiff_in_other_colours_is_not_taken_for_rgb(cli, mode, message):
    Image.new(mode, (3, 2)).save(cli.folder / "a.tif")
    assert message in cli.error("slice", "a.tif", "...", "-o", "b.png")
    assert not (cli.folder / "b.png").exists()


@pytest.mark.parametrize("imagej", [False, True])
@pytest.mark.parametrize("byteorder", "<>")
def test_a_stack_with_one_page_is_read_whole(cli, imagej, byteorder):
    path = cli.folder / "a.tif"
    for stack in RGB16.reshape(37, 3, 53), np.stack([RGB, RGB[::-1]]):
        tifffile.imwrite(path, stack, truncate=True, imagej=imagej, byteorder=byteorder)
        with tifffile.TiffFile(path) as written:
            assert len(written.pages) == 1
        assert_reads(cli, "a.tif", stack)


def test_a_stack_with_one_page_is_never_read_in_part(cli):
    path = cli.folder / "a.tif"
    stack = RANDOM.normal(size=(5, 3, 6, 7))
    tifffile.imwrite(path, stack[:, 0], truncate=True)
    path.write_bytes(path.read_bytes()[:-1])
    assert "the TIFF is truncated" in cli.error("histogram", "a.tif")
    tifffile.imwrite(path, stack, truncate=True, photometric="rgb", planarconfig="separate")
    assert "a page for each image" in cli.error("histogram", "a.tif")
    with tifffile.TiffWriter(path) as writer:
        writer.write(stack[0, 0])
        writer.write(stack[:, 0], truncate=True)
    assert "several series" in cli.error("histogram", "a.tif")
