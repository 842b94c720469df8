import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
import shapely

from robo_assets.engine.errors import BadInput
from robo_assets.formats.geopackage import read_layer, read_rows

# On the equator, at the central meridian of UTM zone 11, and a thousandth of a degree north of there.
LINE = shapely.LineString([(-117, 0, 5), (-117, 0.001, 5)])


def write(path, script="", envelope=0):
    blob = (
        struct.pack("<2sBBi", b"GP", 0, 1 | envelope << 1, 7)
        + bytes((0, 32, 48)[envelope])
        + shapely.to_wkb(LINE, flavor="iso")
    )
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            PRAGMA journal_mode = WAL;
            CREATE TABLE gpkg_spatial_ref_sys AS SELECT 7 AS srs_id, 4326 AS organization_coordsys_id;
            CREATE TABLE gpkg_geometry_columns AS SELECT 'paths' AS table_name, 'the shape' AS column_name, 7 AS srs_id;
            CREATE TABLE paths (fid INTEGER PRIMARY KEY, "the shape");
            INSERT INTO paths VALUES (12, x'{blob.hex()}'), (13, NULL);
            {script}
        """)
    return path


@pytest.mark.parametrize("envelope", [0, 1, 2])
def test_a_layer_is_projected_to_2d_and_nothing_is_written_beside_it(tmp_path, envelope):
    path = write(tmp_path / "my map?#%.gpkg", envelope=envelope)
    changed = tmp_path.stat().st_mtime_ns
    keys, (line,) = read_layer(path, "paths", "fid", 32611)
    assert keys == [12]
    np.testing.assert_allclose(line.coords, [(500_000, 0), (500_000, 110.53)], atol=0.01)
    assert tmp_path.stat().st_mtime_ns == changed


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("DELETE FROM gpkg_geometry_columns", "has no layer 'paths'"),
        (
            "DROP TABLE paths; CREATE VIEW paths AS WITH r AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT * FROM r",
            "no table",
        ),
        ("ALTER TABLE paths RENAME fid TO id", "no such column"),
        ("UPDATE paths SET `the shape` = substr(`the shape`, 1, 20)", "damaged geometry"),
        ("UPDATE paths SET `the shape` = 5", "damaged geometry"),
        ("UPDATE gpkg_spatial_ref_sys SET organization_coordsys_id = 1", "cannot project"),
    ],
)
def test_a_fault_is_named(tmp_path, script, message):
    with pytest.raises(BadInput, match=f"map.gpkg.*{message}"):
        read_layer(write(tmp_path / "map.gpkg", script), "paths", "fid", 32611)


def test_a_file_of_another_format_is_bad_input_and_an_unreadable_one_is_not(tmp_path):
    (tmp_path / "map.gpkg").write_text("<OGRVRTDataSource/>" * 20)
    with pytest.raises(BadInput, match="not a database"):
        read_rows(tmp_path / "map.gpkg", "meta", ["key"])
    with pytest.raises(OSError, match="Is a directory"):
        read_rows(tmp_path, "meta", ["key"])
