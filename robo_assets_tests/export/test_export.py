"""`export`, and `push` of what it makes."""

import base64
import io
import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt
from PIL import Image, PngImagePlugin

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.state.locks import Lock
from robo_assets.episodes.outputs.ctrl_world.check import check_dataset as check_ctrl_world
from robo_assets.episodes.outputs.lerobot.check import check_datasets
from robo_assets.episodes.outputs.rlds.check import check_dataset as check_rlds
from robo_assets.export.card import text
from robo_assets.export.image_notes import without_notes
from robo_assets.export.privacy import Screen
from robo_assets.export.sources import front_matter
from robo_assets.project import load_project
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.cli.conftest import folder, notes, prebuild, run, run_json  # noqa: F401
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.episodes import rlds_files
from robo_assets_tests.episodes.recordings import manifest_of, rows_of
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.judges.tfds import read_with_tfds
from robo_assets_tests.remote.servers import TOKEN, Server
from robo_assets_tests.support import build, configure
from robo_assets_tests.system import commands

OPERATOR, HOSTILE = "Zelda Quux", "Räum <script>x</script> | [auf](http://a.b) *now*\n# `so`"
LENGTHS = {0: 9, 1: 12, 2: 7, 3: 8}
SETTINGS = f"""
[datasets.cups]
kind = "episodes"
raw = "raw"
out = "out"
state_columns = ["{trees.POSE}"]
action_columns = ["action.cartesian_position"]
size = [30, 48]
group_by = "side"
val_groups = ["right"]
transforms = [{{use = "lab.py:same", calibration = "/home/zelda/calibration.json", gain = 2}}]
"""


def write_lab(raw):
    """A LeRobot dataset that names its operator wherever it can. Episodes 2 and 3 are held out."""
    trees.write_v2(raw, LENGTHS)
    info = json.loads((raw / "meta/info.json").read_text())
    for name, dtype in (("remark", "string"), ("collector_id", "int64")):
        info["features"][name] = {"dtype": dtype, "shape": [1], "names": None}
    trees.edit_info(raw, features=info["features"], author=OPERATOR)
    for number, (length, path) in enumerate(zip(LENGTHS.values(), sorted(raw.glob("data/*/*")), strict=True)):
        table = pq.read_table(path)
        table = table.drop_columns(list({"collector_id"} & {*table.column_names}))
        table = table.append_column("remark", pa.array([f"by {OPERATOR}"] * length))
        table = table.append_column("collector_id", pa.array([4711] * length))
        pq.write_table(table.replace_schema_metadata({"author": OPERATOR}), path)
        own = {"operator": OPERATOR, "recording": f"{raw}/{number}.bag", "score": number, "place": "kitchen"}
        trees.edit_entry(raw, number, side="right" if number > 1 else "left", **own)
    for path in raw.rglob("*.mp4"):
        with av.open(path) as video, av.open(path.with_name("tagged"), "w", format="mp4") as tagged:
            stream = tagged.add_stream_from_template(video.streams.video[0])
            tagged.metadata["artist"] = stream.metadata["handler_name"] = OPERATOR
            for packet in video.demux(video=0):
                if packet.size:
                    packet.stream = stream
                    tagged.mux(packet)
        path.with_name("tagged").replace(path)


def snapshot_of(project, output="lerobot", more="", settings=SETTINGS):
    if not (project / "raw").exists():
        write_lab(project / "raw")
    (project / "lab.py").write_text("def same(episode, calibration, gain):\n    return episode\n")
    (project / "robo_assets.toml").write_text(f'{settings}output = "{output}"\n{more}')
    build(load_project(project / "robo_assets.toml").datasets["cups"])
    return run_json("snapshot", "v1")


def everything_in(root):
    """Every byte, and what Parquet compresses."""
    found = []
    for path in sorted(path for path in root.rglob("*") if path.is_file()):
        found += [str(path.relative_to(root)), path.read_bytes().decode("latin-1")]
        if path.suffix == ".parquet":
            table = pq.read_table(path)
            found.append(f"{table.to_pylist()} {table.schema.metadata}")
    return "\n".join(found)


def assert_private(root, project, others):
    found = everything_in(root)
    for secret in ("Zelda", "zelda", str(project.parent), "lab.py", "collector_id", "source_id", *others):
        assert secret not in found, secret


def statistics_in(root):
    if (root / "meta/episodes_stats.jsonl").exists():
        each = [json.loads(line)["stats"] for line in (root / "meta/episodes_stats.jsonl").read_text().splitlines()]
        return {key: np.max([one[key]["max"] for one in each], axis=0) for key in each[0]}
    return {key: found["max"] for key, found in json.loads((root / "meta/stats.json").read_text()).items()}


@pytest.mark.parametrize("output, more", [("lerobot", "openpi = {action_horizon = 2}"), ("lerobot_v21", "groot = {}")])
def test_each_split_of_lerobot_goes_out_with_its_own_numbers_and_nothing_private(tmp_path, output, more):
    taken = snapshot_of(tmp_path, output, more)
    for split, source, others in (("train", "out", ["task 2", "task 3"]), ("val", "out/val", ["task 0", "task 1"])):
        report = run_json("export", "v1", split, "--split", split, "--keep", "place", "--config", "out")
        root = tmp_path / split
        assert {"operator", "recording", "remark", "collector_id", "source_id"} <= {*report["left_out"]}
        assert_private(root, tmp_path, others)
        assert "kitchen" in everything_in(root) and "score" in everything_in(root)
        tops = {"README.md", "data", "meta", "videos"} | (
            {"norm_stats.json"} if "pi" in more and source == "out" else set()
        )
        assert {path.name for path in root.iterdir()} == tops
        check_datasets(root)
        rows, highest = rows_of(root), statistics_in(root)
        np.testing.assert_equal(rows["action"], rows_of(tmp_path / source)["action"])
        np.testing.assert_allclose(highest["action"], rows["action"].max(axis=0))
        whole = json.loads((root / "meta/stats.json").read_text())["action"]
        np.testing.assert_allclose(whole["q99"], np.quantile(rows["action"], 0.99, axis=0), rtol=1e-5)
        card = DatasetCard.load(root / "README.md")
        assert (card.data.license, card.data.task_categories, card.data.tags) == ("unknown", ["robotics"], ["LeRobot"])
        assert taken["id"] in card.text and f"| frames | {len(rows['index'])} |" in card.text
        assert "same(calibration=..., gain=2)" in card.text and "| raw | 2 | not stated |" in card.text
    camera = "observation.images.wrist_left"
    assert not np.allclose(statistics_in(tmp_path / "val")[camera], statistics_in(tmp_path / "train")[camera])


def test_rlds_goes_out_without_paths_notes_in_images_or_the_other_split(tmp_path):
    def episode(seed):
        frames = rlds_files.moving_frames(seed, 6)
        return rlds_files.plain_episode(seed) | {
            "steps/observation/image": [rlds_files.jpeg(frame, comment=OPERATOR) for frame in frames],
            "episode_metadata/user": OPERATOR,
        }

    rlds_files.write_rlds(tmp_path / "raw", {"train": map(episode, (1, 2)), "val": [episode(9)]})
    snapshot_of(tmp_path, "rlds", "fps = 5", SETTINGS.partition("state_columns")[0])
    assert OPERATOR in everything_in(tmp_path / "out/cups")
    for split, seeds, others in (("train", (1, 2), ["try 9", "cups-val"]), ("val", (9,), ["try 1", "num_transitions"])):
        run("export", "v1", split, "--split", split)
        assert_private(tmp_path / split, tmp_path, [*others, "/recordings"])
        check_rlds(tmp_path / split / "cups/1.0.0")
        for seed, found in zip(seeds, open_episodes(tmp_path / split), strict=True):
            np.testing.assert_equal(found.action, episode(seed)["steps/action"])


def test_ctrl_world_goes_out_with_the_media_of_its_split_only(tmp_path):
    snapshot_of(tmp_path, "ctrl_world", "latents = false")
    run("export", "v1", "public")
    check_ctrl_world(tmp_path / "public", 1)
    assert_private(tmp_path / "public", tmp_path, ["task 2", "task 3", "val_sample"])
    assert {path.parent.name for path in (tmp_path / "public").rglob("*.mp4")} == {"0", "1"}


def test_droid_goes_out_and_a_source_behind_a_url_gives_its_licence(tmp_path):
    trees.write_v2(tmp_path / "lab/robot", {0: 9, 99: 7})
    (tmp_path / "lab/README.md").write_text("---\nlicense: other\nlicense_name: lab-1.0\n---\n")
    build(configure(DroidDataset, tmp_path / "lab/robot", tmp_path / "built", latents=False, size=trees.SIZE))
    build(configure(EpisodesDataset, f"file://{tmp_path}/lab", tmp_path / "out", cameras=[], raw_cache=tmp_path / "c"))
    for out in ("built", "out"):
        run("snapshot", "v1", "--config", out)
    run("export", "v1", "droid", "--config", "built")
    check_ctrl_world(tmp_path / "droid", 3)
    assert_private(tmp_path / "droid", tmp_path, ["task 99"])
    assert run_json("export", "v1", "merged", "--config", "out")["sources"] == [
        {"name": "robot", "episodes": 2, "licences": ["lab-1.0"]}
    ]


def test_the_card_tells_of_licences_and_marks_and_the_folder_is_the_users_own(tmp_path):
    snapshot_of(tmp_path)
    prints = manifest_of(tmp_path / "out").fingerprint
    marks = f"{prints['0']} instruction {json.dumps(HOSTILE)}\n{prints['1']} trim 2 9\n{prints['3']} exclude\n"
    (tmp_path / "out.marks.txt").write_text(marks)
    run("snapshot", "v1", "--delete")
    snapshot_of(tmp_path)
    assert "--license" in run("export", "v1", "silent").stderr
    (tmp_path / "raw/README.md").write_bytes(b"\xef\xbb\xbf---\r\nlicense: cc-by-nc-4.0\r\n---\r\nCaf\xe9\r\n")
    (tmp_path / "public").mkdir()
    assert not run("export", "v1", "public").stderr
    card = DatasetCard.load(tmp_path / "public/README.md")
    assert card.data.license == "cc-by-nc-4.0" and text(HOSTILE) in card.text
    for edit in ("1 episode trimmed", "1 episode with a corrected instruction", "before splitting: excluded in review"):
        assert edit in card.text
    assert "still apply: cc-by-nc-4.0" in run("export", "v1", "own", "--license", "Lab Terms 1.0").stderr
    data = DatasetCard.load(tmp_path / "own/README.md").data
    assert (data.license, data["license_name"]) == ("other", "lab-terms-1.0")

    for path in (tmp_path / "own").rglob("*.*"):
        if path.is_file():
            path.write_bytes(b"edited in place")
    assert "all sound" in run("verify", "--snapshot", "v1").stdout and "all sound" in run("verify").stdout

    assert run_json("push", "public", "sent")["unchanged"] == 0
    with open(tmp_path / "public/README.md", "a") as file:
        file.write("Cite us.\n")
    (tmp_path / "robo_assets.toml").rename(tmp_path / "other.toml")
    assert run_json("push", "public", "sent")["uploaded"] == 2, "the card, and info.json, which always comes last"
    shutil.rmtree(tmp_path / "sent/.robo_assets")
    assert everything_in(tmp_path / "sent") == everything_in(tmp_path / "public")
    (tmp_path / "other.toml").rename(tmp_path / "robo_assets.toml")

    before = sorted(tmp_path.iterdir())
    for arguments, problem in (
        (["public"], "already holds README.md"),
        (["lab.py"], "not a folder"),
        (["out/public"], "inside the out folder"),
        (["out.snapshots/v2"], "inside the snapshots"),
        (["s3://bucket/cups"], "Export to a folder"),
        (["new", "--split", "test"], "one of: train, val"),
        (["new", "--keep", "plaec"], "the nearest is 'place'"),
    ):
        assert problem in run("export", "v1", *arguments, status=2).stderr
    video = next((tmp_path / "out.snapshots/v1/videos").rglob("*.mp4"))
    video.write_bytes(bytes(video.stat().st_size))
    assert f"{video}: content has changed" in run("export", "v1", "new", status=1).stderr
    assert sorted(tmp_path.iterdir()) == before
    with Lock(tmp_path / ".new.unfinished/lock"):
        assert "another export" in run("export", "v1", "new", "--split", "val", status=1).stderr
    (tmp_path / ".new.unfinished/files/left_by_a_kill").mkdir(parents=True)
    run("export", "v1", "new", "--split", "val")
    assert not [*tmp_path.glob(".new*"), *tmp_path.glob("new/left*")]


@pytest.mark.usefixtures("notes")
def test_a_kind_without_episodes_is_refused():
    prebuild()
    run("snapshot", "v1")
    assert "`push v1 URL`" in run("export", "v1", "public", status=2).stderr


@pytest.mark.parametrize(
    "field, value, is_allowed",
    [
        ("success", True, True),
        ("language_instruction_2", "pick the red/blue cube, 1/2 full", True),
        ("action_config", [{"action_text": "lift", "start_frame": 0}], True),
        ("user_id", 7, False),
        ("meta/recordedBy", 7, False),
        ("notes", "went well", False),
        ("ratings", {"ann": 5}, False),
        ("task_file", "/data/tasks/1.bddl", False),
        ("task_file", "C:\\tasks\\1.bddl", False),
        ("task_name", "cups_zelda_quux", False),
    ],
)
def test_only_numbers_and_clean_instructions_pass_the_screen(field, value, is_allowed):
    screen = Screen()
    screen.see_metadata({field: value, "info": {"operatorName": OPERATOR}})
    assert screen.allows(field) == is_allowed and not screen.allows("info")


def test_an_instruction_that_names_the_operator_is_refused(tmp_path):
    snapshot_of(tmp_path, more=f'instructions = {{"task 0" = "Hand it to {OPERATOR}"}}')
    assert "--keep instructions" in run("export", "v1", "public", status=2).stderr
    run("export", "v1", "public", "--keep", "instructions")


def test_text_stays_text_in_markdown():
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for words in (HOSTILE, "_a_ b_c ~~d~~ ![e](f) &amp; \\ <!-- $x$"):
        cells = [token for token in markdown.parse(f"| a |\n|---|\n| {text(words)} |") if token.type == "inline"]
        assert [(each.type, each.content) for each in cells[1].children] == [("text", " ".join(words.split()))]


@pytest.mark.parametrize("card", ["", "---\n[\n---\n", "---\n- mit\n---\n", "Ours\n---\nlicense: mit\n---\n"])
def test_a_card_without_sound_front_matter_says_nothing(card):
    assert front_matter(card) == {}


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_notes_leave_an_image_and_its_pixels_stay(kind):
    exif, info = Image.Exif(), PngImagePlugin.PngInfo()
    exif[315] = OPERATOR
    info.add_text("Author", OPERATOR)
    image = rlds_files.jpeg(rlds_files.moving_frames(0, 1)[0], kind, exif=exif, pnginfo=info, comment=OPERATOR)
    assert OPERATOR.encode() in image and OPERATOR.encode() not in without_notes(image)
    np.testing.assert_equal(*(np.asarray(Image.open(io.BytesIO(each))) for each in (image, without_notes(image))))


@pytest.mark.readers
@pytest.mark.parametrize("output", ["lerobot", "lerobot_v21", "rlds"])
def test_the_trainers_own_reader_opens_each_split(tmp_path, output):
    snapshot_of(tmp_path, output)
    for split, numbers in (("train", (0, 1)), ("val", (2, 3))):
        run("export", "v1", split, "--split", split)
        wanted = np.vstack([trees.rows_of(n, LENGTHS[n])["action.cartesian_position"].to_pylist() for n in numbers])
        if output == "rlds":
            ((name, episodes),) = read_with_tfds(tmp_path / split, "cups")["splits"].items()
            assert name == split and episodes[1]["episode_metadata/file_path"] == b"episode_000001"
            actions = np.vstack([episode["steps/action"] for episode in episodes])
        else:
            found = read_with_lerobot(tmp_path / split, every=4)
            assert {*found.rows["task"]} == {f"task {number}" for number in numbers}
            np.testing.assert_allclose(found.stats["action"]["mean"], wanted.mean(axis=0), atol=1e-5)
            actions = found.rows["action"]
        np.testing.assert_allclose(actions, wanted, atol=1e-6)


class WritableHub(Server):
    """What huggingface_hub asks of the hub to fill the dataset lab/cups."""

    def __init__(self):
        super().__init__()
        self.files, self.tags, self.is_private, self.commits = {}, {}, None, 0

    def answer(self, request, body):
        status, headers, value = 200, {}, {}
        action = request.place.removeprefix("/api/datasets/lab/cups").strip("/").split("/")
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            status, value = 401, {"error": "Invalid credentials"}
        elif request.place == "/api/repos/create":
            wish = json.loads(body)
            self.is_private = wish.get("private") or wish.get("visibility") == "private"
            value = {"url": f"{self.url}/datasets/lab/cups"}
        elif action[0] == "preupload":
            files = json.loads(body)["files"]
            value = {
                "files": [{"path": each["path"], "uploadMode": "regular", "shouldIgnore": False} for each in files]
            }
        elif action[0] == "commit":
            self.commits += 1
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    self.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del self.files[line["value"]["path"]]
            value = {"commitUrl": f"{self.url}/datasets/lab/cups/commit/{'a' * 40}", "commitOid": "a" * 40}
        elif action[0] == "tree":
            value = [{"type": "file", "path": path, "size": 1, "oid": "a"} for path in self.files]
        elif action[0] == "tag" and request.command == "POST":
            self.tags[json.loads(body)["tag"]] = self.commits
        elif action[0] == "tag" and self.tags.pop(action[1], None) is None:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif action[0] in ("", "revision"):
            card = front_matter(self.files.get("README.md", b"").decode()) or None
            siblings = [{"rfilename": path} for path in self.files]
            value = {"id": "lab/cups", "sha": "a" * 40, "cardData": card, "siblings": siblings}
        return status, headers | {"Content-Type": "application/json"}, json.dumps(value).encode()


@pytest.mark.system
def test_push_fills_a_private_repository_and_tags_it_for_lerobot(tmp_path):
    snapshot_of(tmp_path, "lerobot_v21", "exclude = [3]")
    for split in ("train", "val"):
        run("export", "v1", split, "--split", split)
    with WritableHub() as hub:

        def push(name, *options, status=0, token=TOKEN):
            environment = {"HF_ENDPOINT": hub.url, "HF_TOKEN": token, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1"}
            environment |= {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_DISABLE_TELEMETRY": "1"}
            arguments = ("push", name, "hf://datasets/lab/cups", *options)
            return commands.run(*arguments, cwd=tmp_path, env=environment, status=status)

        def files(root):
            return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

        assert "hf auth login" in push("train", status=1, token="wrong")
        push("train")
        assert hub.is_private and hub.files == files(tmp_path / "train") and hub.tags == {"v2.1": 1}
        assert "another export" in push("val", status=2)
        push("val", "--replace")
        assert hub.files == files(tmp_path / "val") and hub.tags == {"v2.1": 2}
