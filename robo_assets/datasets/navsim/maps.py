"""nuPlan's maps, as far as builders use them: one query for the objects near a point."""

import json
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import confined, read_text

INDEX = "nuplan-maps-v1.0.json"

# By the names of nuPlan's SemanticMapLayer, whose numbers differ between releases.
LAYER_TABLES = {
    "LANE": "lanes_polygons",
    "LANE_CONNECTOR": "lane_connectors",
    "ROADBLOCK": "lane_groups_polygons",
    "ROADBLOCK_CONNECTOR": "lane_group_connectors",
    "INTERSECTION": "intersections",
    "STOP_LINE": "stop_polygons",
    "CROSSWALK": "crosswalks",
    "WALKWAYS": "walkways",
    "CARPARK_AREA": "carpark_areas",
}
_BASELINE_KEYS = {"LANE": "lane_fid", "LANE_CONNECTOR": "lane_connector_fid"}


class Point(Protocol):
    @property
    def x(self) -> float: ...
    @property
    def y(self) -> float: ...


class BaselinePath(NamedTuple):
    linestring: Any


class MapObject:
    """One row of a layer. Geometries are shapely objects in UTM metres."""

    def __init__(self, file: "_MapFile", layer: str, key: Any, geometry: Any) -> None:
        self.id = str(key)
        self._file, self._layer, self._key, self._geometry = file, layer, key, geometry

    @property
    def polygon(self) -> Any:
        if self._layer == "LANE_CONNECTOR":
            return self._file.row("gen_lane_connectors_scaled_width_polygons", "lane_connector_fid", self._key)
        return self._geometry

    @property
    def baseline_path(self) -> BaselinePath:
        if self._layer not in _BASELINE_KEYS:
            raise AttributeError(f"objects of the layer {self._layer} have no baseline_path")
        return BaselinePath(self._file.row("baseline_paths", _BASELINE_KEYS[self._layer], self._key))


class CityMap:
    """A scene's `map_api`. It opens no file until it is asked something."""

    def __init__(self, folder: "MapFolder", map_name: str) -> None:
        self._folder = folder
        self.map_name = map_name

    def get_proximal_map_objects(
        self, point: Point, radius: float, layers: Iterable[Any]
    ) -> dict[Any, list[MapObject]]:
        """The objects that touch the square of `point` plus and minus `radius`, whose sides run along the UTM axes.

        A layer is a member of nuPlan's `SemanticMapLayer`, or its name. The result is keyed by whichever was given.
        """
        import shapely

        path = self._folder.file(self.map_name)
        status = path.stat()
        file = _open(path, status.st_size, status.st_mtime_ns)
        square = shapely.box(point.x - radius, point.y - radius, point.x + radius, point.y + radius)
        return {layer: file.touching(getattr(layer, "name", layer), square) for layer in layers}


class MapFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def city(self, name: str) -> CityMap:
        return CityMap(self, name)

    def file(self, city: str) -> Path:
        """`BadInput` for a city that the index lacks; `UsageError` without an index, as when a mount has dropped."""
        entry = self._index.get(city)
        if not isinstance(entry, dict) or not isinstance(entry.get("version"), str):
            raise BadInput(f"{self._folder / INDEX} gives no version for the city {city[:80]!r}")
        return self._folder / confined(f"{city}/{entry['version']}/map.gpkg", self._folder / INDEX)

    @cached_property
    def _index(self) -> dict[str, Any]:
        path = self._folder / INDEX
        try:
            index = json.loads(read_text(path, max_mib=1))
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(f"a builder needs the maps, but {path} does not exist; set `maps` to its folder") from None
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not valid JSON: {error}") from None
        except BadInput as error:
            raise UsageError(str(error)) from None
        if not isinstance(index, dict):
            raise UsageError(f"{path} holds a {type(index).__name__}; wanted an object with an entry per city")
        return index


class _MapFile:
    """One city's `map.gpkg`. Each table is read on first use."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._layers: dict[str, tuple[list[MapObject], Any]] = {}
        self._tables: dict[tuple[str, str], dict[Any, Any]] = {}

    def touching(self, layer: str, area: Any) -> list[MapObject]:
        import shapely

        if layer not in LAYER_TABLES:
            raise ValueError(f"the map has no layer {layer!r}; it has {', '.join(LAYER_TABLES)}")
        if layer not in self._layers:
            rows = self._table(LAYER_TABLES[layer], "rowid")
            objects = [MapObject(self, layer, key, geometry) for key, geometry in rows.items()]
            self._layers[layer] = objects, shapely.STRtree(list(rows.values()))
        objects, tree = self._layers[layer]
        return [objects[index] for index in sorted(tree.query(area, "intersects").tolist())]

    def row(self, table: str, column: str, key: Any) -> Any:
        geometry = self._table(table, column).get(key)
        if geometry is None:
            raise BadInput(f"{self._path} has no row in {table} with {column} {key}; wanted one")
        return geometry

    def _table(self, table: str, column: str) -> dict[Any, Any]:
        from robo_assets.formats.geopackage import read_layer

        if (table, column) not in self._tables:
            keys, geometries = read_layer(self._path, table, column, self._epsg)
            self._tables[table, column] = dict(zip(map(_as_number, keys), geometries, strict=True))
        return self._tables[table, column]

    @cached_property
    def _epsg(self) -> int:
        from robo_assets.formats.geopackage import read_rows

        system = dict(read_rows(self._path, "meta", ("key", "value"))).get("projectedCoordSystem")
        code = re.fullmatch(r"epsg:(\d{1,6})", str(system).strip().lower())
        if not code:
            raise BadInput(f"{self._path} has the projectedCoordSystem {system!r}; wanted one such as 'epsg:32611'")
        return int(code[1])


def _as_number(key: Any) -> Any:
    """A column that refers to another table may hold its keys as text."""
    return int(key) if isinstance(key, str) and key.isdecimal() and len(key) < 20 else key


@lru_cache(maxsize=8)
def _open(path: Path, size: int, mtime_ns: int) -> _MapFile:
    return _MapFile(path)
