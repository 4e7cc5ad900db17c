"""clserve cross-match, against astropy."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord, search_around_sky
from astropy.table import MaskedColumn, Table
from numpy.testing import assert_allclose, assert_array_equal

FIRST_ID = 2**62 + 1
RIGHT = "id,ra,dec\na,10,20\nb,10,20.0005\nc,200,-40\n"


@pytest.fixture
def skies(cli):
    """Two catalogues that crowd at the poles, across RA 0 and in an ordinary place."""
    rng = np.random.default_rng(5)
    centres = SkyCoord([0, 0, 0, 123] * u.deg, [90, -90, 12, -60] * u.deg)

    def scatter(rows):
        around = centres[rng.integers(4, size=rows)]
        bearings, offsets = rng.uniform(0, 360, rows), 30 * np.sqrt(rng.random(rows))
        return around.directional_offset_by(bearings * u.deg, offsets * u.arcsec)

    left, right = scatter(500), scatter(900)
    ids = FIRST_ID + np.arange(len(left))
    table = {"source_id": ids, "DEJ2000": left.dec.deg, "ra_error": 0.1, "RAJ2000": left.ra.deg}
    pd.DataFrame(table).to_csv(cli.folder / "left.csv", index=False)
    names = [f"J{row}" for row in range(len(right))]
    table = {"name": names, "ra": right.ra.wrap_at(180 * u.deg).rad * u.rad, "dec": right.dec}
    Table(table).write(cli.folder / "right.fits")
    return left, right


def match(cli, left, *flags, right=RIGHT, radius="1arcsec", run="json"):
    (cli.folder / "left.csv").write_text(left)
    (cli.folder / "right.csv").write_text(right)
    return getattr(cli, run)("cross-match", "left.csv", "right.csv", "-r", radius, *flags)


def test_the_nearest_matches_are_those_of_astropy(cli, skies):
    left, right = skies
    nearest, separation, _ = left.match_to_catalog_sky(right)
    (rows,) = np.nonzero(separation <= 2 * u.arcsec)
    assert 100 < len(rows) < 400

    found = cli.json("cross-match", "left.csv", "right.fits", "--radius", "2arcsec")
    assert found["left_id"] == (FIRST_ID + rows).tolist()
    assert found["right_id"] == [f"J{row}" for row in nearest[rows]]
    assert_allclose(found["distance_arcsec"], separation[rows].arcsec, rtol=0, atol=1e-8)
    assert (found["left_rows"], found["matched_rows"]) == (500, len(rows))


def test_all_matches_are_those_of_astropy(cli, skies):
    left, right = skies
    of_left, of_right, separation, _ = search_around_sky(left, right, 3 * u.arcsec)
    order = np.lexsort((separation.deg, of_left))

    cli.run("cross-match", "left.csv", "right.fits", "-r", "3000mas", "--all", "-o", "all.tsv")
    found = pd.read_csv(cli.folder / "all.tsv", sep="\t")
    assert_array_equal(found.left_id, FIRST_ID + of_left[order])
    assert found.right_id.tolist() == [f"J{row}" for row in of_right[order]]
    assert_allclose(found.distance_mas, separation[order].mas, rtol=0, atol=1e-5)


def test_one_catalogue_is_matched_to_its_other_rows(cli, skies):
    left, _ = skies
    nearest, separation, _ = left.match_to_catalog_sky(left, nthneighbor=2)
    found = cli.json("cross-match", "left.csv", "-r", "180deg", "--row-numbers")
    assert (found["left_row"], found["right_row"]) == (list(range(500)), nearest.tolist())
    assert_allclose(found["distance_deg"], separation.deg, rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    ("radius", "unit", "one_degree"), [("112km", "km", 111.19508), ("70 mi", "mi", 69.09342)]
)
def test_lengths_are_measured_on_the_earth(cli, radius, unit, one_degree):
    right = "Longitude,Latitude\n-179.5,0\n178.4,0\n"
    found = match(cli, "lat,lng\n0,179.5\n", "--all", right=right, radius=radius)
    assert found["right_row"] == [0]
    assert found[f"distance_{unit}"] == pytest.approx([one_degree], abs=1e-5)


@pytest.mark.parametrize(
    "ids",
    [[-(2**63), 2**63 - 1], [str(2**64 - 1), "7"], ["007", "8"], ["1e3", "12.50"], ["NA", "#é,1"]],
)
def test_ids_come_back_as_they_were(cli, ids):
    left = "id,ra,dec\n" + "".join(f'"{each}",200,-40\n' for each in ids)
    assert match(cli, left)["left_id"] == ids


def test_rows_without_a_match_or_a_position_can_be_kept(cli):
    left = "name,ra,dec\nnowhere,,\n=far,50,50\nnear,200,-40\n"
    assert "--missing" in match(cli, left, run="error")
    flags = ["--missing", "nan", "--keep-unmatched", "-o", "out.csv"]
    out, notes = match(cli, left, *flags, run="run")
    assert (cli.folder / "out.csv").read_text().splitlines() == [
        "left_id,right_id,distance_arcsec",
        '"nowhere",,',
        '"\'=far",,',
        '"near","c",0',
    ]
    assert "1 match for 1 of 3 rows" in out
    assert "1 row without a position" in notes


def test_rows_keep_their_numbers_past_one_without_a_position(cli):
    ra = MaskedColumn([10.0, 0, 200], mask=[False, True, False])
    Table({"ra": ra, "dec": [20.0, 0, -40]}).write(cli.folder / "gaps.fits")
    found = cli.json("cross-match", "gaps.fits", "gaps.fits", "-r", "1deg")
    assert found["left_row"] == found["right_row"] == [0, 2]


def test_an_empty_catalogue_has_no_matches(cli):
    assert match(cli, "ra,dec\n")["pairs"] == 0
    assert match(cli, RIGHT, "--keep-unmatched", right="ra,dec\n")["right_row"] == [None] * 3


@pytest.mark.parametrize(
    ("left", "flags"),
    [
        ("# dec ra\n-40 200\n", []),
        ("DELTA_J2000;ALPHA_J2000\n-40,0;200,0\n", []),
        ("ra,dec\n[h],[arcmin]\n13.333333333,-2400\n", []),
        ("ra,dec\n[pix],[pix]\n200,-40\n", ["--degrees"]),
        ("x,y\n-40,200\n", ["--left-ra", "y", "--left-dec", "x"]),
        ("5.5,200,-40\n", ["--left-lon", "2", "--left-lat", "3"]),
        ("ra,dec,RAJ2000\n0,-40,200\n", ["--left-ra", "RAJ2000"]),
        ("lon,lat\n200,-40\n", ["--left-lon", "lon", "--left-lat", "lat"]),
        ("name,id,ra,dec\nx,1,200,-40\n", []),
    ],
)
def test_columns_are_found_or_given(cli, left, flags):
    assert match(cli, left, *flags)["right_id"] == ["c"]


@pytest.mark.parametrize(
    ("path", "options"), [("t.ecsv", {}), ("t.h5", {"path": "t", "serialize_meta": True})]
)
def test_the_units_that_astropy_records_are_heeded(cli, path, options):
    ra, dec = ([56.871] * u.deg).to(u.hourangle), ([24.105] * u.deg).to(u.rad)
    table = Table({"name": ["a star"], "ra": ra, "flux": [2.5], "dec": dec})
    # A column with metadata is described in another style of YAML.
    table["dec"].meta["origin"] = {"survey": "none"}
    table.write(cli.folder / path, **options)
    found = cli.json("cross-match", path, "stars.csv", "-r", "2arcsec")
    assert (found["left_id"], found["right_id"]) == (["a star"], ["Alcyone"])


def test_a_matrix_has_numbered_columns(cli):
    np.save(cli.folder / "m.npy", np.array([[0, 24.105, 56.871]], np.float32))
    flags = ["--left-dec", "2", "--left-ra", "3", "-r", "1arcmin"]
    assert cli.json("cross-match", "m.npy", "stars.csv", *flags)["right_id"] == ["Alcyone"]


@pytest.mark.parametrize(
    ("left", "flags", "message"),
    [
        ("x,y\n1,2\n", [], "--left-lon"),
        ("10.5,20.5\n", [], "--left-lon"),
        ("ra,dec,DE_ICRS\n1,2,3\n", [], "pick one with --left-lat"),
        ("source_id,designation,ra,dec\n1,a,1,2\n", [], "pick one with --left-id"),
        ("ra,dec\n1,2\n", ["--right-id", "nope"], "right.csv: there is no column"),
        ("ra,dec\n1,2\n", ["--left-lon", "dec", "--left-lat", "ra"], "the other coordinate"),
        ("x,y\n1,2\n", ["--left-lon", "x", "--left-lat", "1"], "both coordinates"),
        ("id,ra,dec\nq,1,91\n", [], "is 91 for the id q; it must be from -90 to 90"),
        ("ra,dec\n-999,1\n", [], "is -999 for the row 0"),
        ("id,ra,dec\n1,00:42:44,+41:16:09\n", [], "must be decimal numbers"),
        ("ra,dec\n[pix],[pix]\n1,2\n", [], "--degrees"),
        ("lon,lat\n1,2\n", [], "--left-lon and --left-lat"),
        ("ra,dec\n1,2\n", ["-o", "right.csv"], "would replace the catalogue"),
        ("ra,dec\n1,2\n", ["-o", "out.npy"], ".csv or .tsv"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(cli, left, flags, message):
    assert message in match(cli, left, *flags, run="error")


def test_a_radius_needs_a_unit_that_suits_the_coordinates(cli):
    for radius in ("1", "arcsec", "-1arcsec", "1parsec", "infdeg"):
        error = cli.error("cross-match", "stars.csv", f"--radius={radius}", status=2)
        assert "such as 1.5arcsec or 5km" in error
    assert "is for a map" in cli.error("cross-match", "stars.csv", "-r", "5m")
