import tomllib

import pytest

from robo_assets.engine.errors import UsageError
from robo_assets.project import KINDS, Choice, find_settings_file, load_project, project_of_one

DROID = '[datasets.droid]\nkind = "droid"\nraw = "raw"\nout = "out"\n'
TWO = (
    DROID + '[datasets.cars]\nkind = "navsim"\nraw = "logs"\nout = "cache"\n[datasets.cars.transfuser]\nlatent = true\n'
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a file that lies in another folder than the working directory."""
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "my [project]" / "robo_assets.toml"
    file.parent.mkdir()

    def load(text, *assignments, names=()):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_project(file, Choice(names, assignments))

    return load


def settings_of(project):
    return {name: dataset.settings.model_dump() for name, dataset in project.datasets.items()}


def test_paths_start_at_the_file_and_typed_ones_at_the_working_directory(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    settings = load(DROID + 'stat_file = "~/stat.json"', "out=elsewhere").datasets["droid"].settings
    assert settings.raw == tmp_path / "my [project]" / "raw"
    assert settings.out == tmp_path / "elsewhere"
    assert settings.stat_file == tmp_path / "home" / "stat.json"


def test_a_file_saved_on_windows_means_the_same(load):
    text = DROID.replace('"raw"', '"données 数据"') + "# größe\n"
    saved = b"\xef\xbb\xbf\r\n" + text.replace("\n", "\r\n\r\n").encode()
    assert settings_of(load(saved)) == settings_of(load(text))


def test_overrides_reach_the_tables_that_have_the_key(load):
    project = load(TWO, "split_seed=7", "vae=stand-in", "size=[64, 96]", "cars.transfuser.lidar_max_x=9", "workers=3")
    droid, cars = (dataset.settings for dataset in project.datasets.values())
    assert (droid.split_seed, cars.split_seed, droid.vae, droid.size) == (7, 7, "stand-in", (64, 96))
    assert (cars.transfuser.lidar_max_x, cars.transfuser.latent, project.compute.workers) == (9, True, 3)


def test_a_project_knows_whether_its_file_says_it_all(load):
    assert load(TWO).is_as_filed
    assert not load(TWO, "seed=1").is_as_filed
    chosen = load(TWO, names=["cars"])
    assert list(chosen.datasets) == ["cars"] and not chosen.is_as_filed


@pytest.mark.parametrize("kind", KINDS)
def test_a_project_written_as_toml_loads_back_equal_elsewhere(load, kind):
    odd = 'a "b" \\ é\n[c]'
    project = project_of_one(kind, {"raw": odd, "out": "out"}, Choice(assignments=['gpu_tags={"a.b/c" = "d"}']))
    again = load(project.to_toml())
    assert settings_of(again) == settings_of(project)
    assert again.compute == project.compute
    assert tomllib.loads(project.to_toml())["datasets"][kind]["raw"].endswith(odd)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (DROID + "latent = false", r"\[datasets.droid\]: unknown key 'latent'; the nearest is 'latents'"),
        (TWO + "use_ground = true", "transfuser: unknown key 'use_ground'; the nearest is 'use_ground_plane'"),
        (DROID + "[compute]\nworker = 2", r"\[compute\]: unknown key 'worker'; the nearest is 'workers'"),
        (DROID.replace('"droid"', '"DRIOD"'), "unknown kind 'DRIOD'; the nearest is 'droid'"),
        (DROID.replace('"droid"', '"no_such_module:Kind"'), "cannot be imported"),
        (DROID.replace('"droid"', '"pathlib:Path"'), "not a subclass"),
        (DROID.replace("datasets", "dataset"), "unknown table 'dataset'; the nearest is 'datasets'"),
        (DROID.replace("datasets.droid", "datasets"), "wanted a table"),
        (DROID.replace("datasets.droid", "datasets.droid-v2"), "name holds only"),
        (DROID.replace("datasets.droid", "datasets.output"), "reserved word"),
        (DROID.replace('kind = "droid"', ""), "wanted a line such as kind"),
        (DROID.replace('out = "out"', ""), "out is missing"),
        (DROID.replace('"out"', '""'), "out is empty"),
        (DROID.replace('"out"', '"robo_assets.toml"'), "is the file .*; wanted a folder"),
        (DROID.replace('"out"', '"raw/out"'), "lies inside raw"),
        (TWO.replace('"cache"', '"./out/"'), "droid and cars share the `out`"),
        (TWO.replace('"cache"', '"raw/cache"'), "inside the `raw` of droid"),
        (DROID + 'cameras = "wrist"', "cameras is 'wrist'; it should be a list"),
        (DROID + "val_groups = [1.5]", r'val_groups\[0\] is 1.5; it should be text, in "quotes"'),
        (DROID + "frame_step = 0", "frame_step is 0; it should be greater than 0"),
        (DROID + "vae = stand-in", "not valid TOML.*line 5"),
        (DROID.encode() + b"# gr\xf6\xdfe", "line 5: not UTF-8"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="endless nesting"),
        ("", "found no dataset"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, text, complaint):
    with pytest.raises(UsageError, match=complaint) as caught:
        load(text)
    assert "robo_assets.toml" in str(caught.value)


@pytest.mark.parametrize(
    ("assignments", "names", "complaint"),
    [
        (["precison=float16"], [], "unknown key 'precison'; the nearest is 'precision'"),
        (["driod.seed=1"], [], "the nearest is 'droid'"),
        (["vae=stand-in"], ["cars"], "unknown key 'vae'"),
        (["latents"], [], "wanted key=value"),
        (["kind=laion"], [], "cannot change a dataset's kind"),
        ([], ["car"], "unknown dataset 'car'; the nearest is 'cars'"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(load, assignments, names, complaint):
    with pytest.raises(UsageError, match=complaint):
        load(TWO, *assignments, names=names)


def test_the_environment_names_the_file_before_the_working_directory_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROBO_ASSETS_CONFIG", raising=False)
    assert find_settings_file() is None
    (tmp_path / "robo_assets.toml").touch()
    assert find_settings_file() == tmp_path / "robo_assets.toml"
    monkeypatch.setenv("ROBO_ASSETS_CONFIG", "other.toml")
    with pytest.raises(UsageError, match=r"no settings file at .*other\.toml"):
        load_project(find_settings_file())


def test_groups_may_be_numbers(tmp_path):
    project = project_of_one("droid", {"raw": "raw", "out": "out"}, Choice(assignments=['val_groups=[3, "7"]']))
    assert [project.datasets["droid"].settings.split_of(episode) for episode in "347"] == ["val", "train", "val"]


@pytest.mark.parametrize("key", ["raw", "out", "stat_file", "vae"])
def test_a_url_is_never_taken_for_a_folder(key):
    with pytest.raises(UsageError, match=f"{key}: s3://bucket/x is a URL"):
        project_of_one("navsim" if key == "raw" else "droid", {"raw": "raw", "out": "out", key: "s3://bucket/x"})


def test_a_settings_file_of_gigabytes_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.toml", "wb") as file:
        file.truncate(50 << 30)
    with pytest.raises(UsageError, match=r"huge\.toml holds 53,687,091,200 bytes; wanted .* at most 16 MiB"):
        load_project(tmp_path / "huge.toml")


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("droid", {}, False),
        ("droid", {"group_by": "building"}, True),
        ("rh20t", {"val_share": 0.2}, True),
        ("rh20t", {"val_share": 0, "val_groups": ["x"]}, False),
        ("navsim", {"split_file": "logs.yaml"}, False),
    ],
)
def test_a_splitter_knows_whether_the_seed_can_fill_a_split(kind, settings, expected):
    dataset = project_of_one(kind, {"raw": "raw", "out": "out", **settings}).datasets[kind]
    assert (dataset.splitter().follows_seed() and dataset.settings.seed_can_fill("val")) is expected
