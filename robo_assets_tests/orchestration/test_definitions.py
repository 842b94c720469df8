import os
import subprocess
import sys

import dagster as dg
import pytest
import tomlkit

from robo_assets import build_definitions
from robo_assets.engine.errors import UsageError
from robo_assets.orchestration.definitions import default_definitions
from robo_assets.project import KINDS

CHAINS = {
    "droid": ["raw_episodes", "rows", "videos", "latents", "annotations", "splits"],
    "rh20t": ["raw_scenes", "tfrecords", "splits"],
    "navsim": ["raw_logs", "cache", "splits"],
    "laion": ["raw_shards", "index", "splits"],
    "tactile": ["raw_shards", "index", "packed", "splits"],
    "episodes": ["raw_episodes", "rows", "measures", "videos", "splits"],
}
KUBERNETES = '{"container_config": {"resources": {"limits": {"nvidia.com/gpu": "1"}}}}'


@pytest.fixture
def settings_file(tmp_path):
    """Every kind. None of the folders exists."""
    datasets = {kind: {"kind": kind, "raw": f"raw/{kind}", "out": f"out/{kind}"} for kind in KINDS}
    datasets["droid"] |= {"vae": "stand-in", "schedule_enabled": True, "schedule": "30 1 * * 6"}
    compute = {"gpu_tags": {"queue": "a100", "dagster-k8s/config": KUBERNETES}}
    file = tmp_path / "robo_assets.toml"
    file.write_text(tomlkit.dumps({"compute": compute, "datasets": datasets}))
    return file


def test_assets_jobs_schedules_and_sensors_keep_their_names(settings_file):
    repository = build_definitions(settings_file).get_repository_def()
    repository.load_all_definitions()
    found = {
        node.key.to_user_string(): (node.group_name, [each.path[1] for each in node.parent_keys], node.is_partitioned)
        for node in repository.asset_graph.asset_nodes
    }
    assert found == {
        f"{kind}/{asset}": (kind, chain[:number][-1:], asset != "splits")
        for kind, chain in CHAINS.items()
        for number, asset in enumerate(chain)
    }
    jobs = {f"{kind}_{job}" for kind in CHAINS for job in ("backfill", "splits")}
    assert {job.name for job in repository.get_all_jobs()} == {"__ASSET_JOB", *jobs}
    assert {each.name: (each.cron_schedule, each.default_status.value) for each in repository.schedule_defs} == {
        **{f"{kind}_schedule": ("0 2 * * *", "STOPPED") for kind in CHAINS},
        "droid_schedule": ("30 1 * * 6", "RUNNING"),
    }
    sensors = [
        "splits_after_backfills",
        "robo_assets_recovery",
    ]
    sensors += [f"{kind}_{sensor}" for kind in CHAINS for sensor in ("discovery", "watch")]
    assert {each.name: each.default_status.value for each in repository.sensor_defs} == dict.fromkeys(
        sensors, "RUNNING"
    )
    assert repository.get_job("__ASSET_JOB").executor_def.name == "robo_assets"
    assert list(settings_file.parent.iterdir()) == [settings_file]


def test_only_the_gpu_step_is_pooled_and_tagged_and_its_notice_shows(settings_file):
    assets = {asset.key.to_user_string(): asset for asset in build_definitions(settings_file).assets}
    assert {name: asset.op.pool for name, asset in assets.items() if asset.op.pool} == {"droid/latents": "gpu"}
    latents = assets["droid/latents"]
    spec = latents.get_asset_spec()
    tags = {"robo_assets/gpu": "true", "queue": "a100", "dagster-k8s/config": KUBERNETES}
    assert latents.op.tags.items() >= tags.items()
    assert spec.tags["queue"] == "a100"
    assert {"gpu", "not-for-training"} <= spec.kinds
    assert "not for training" in spec.description and "**" not in spec.description
    assert spec.metadata["dagster/column_schema"].columns
    assert tags.keys().isdisjoint(assets["droid/videos"].op.tags)
    per_run = [assets[name].backfill_policy.max_partitions_per_run for name in ("droid/videos", "navsim/cache")]
    assert per_run == [1, 200]


def test_loading_imports_nothing_heavy(settings_file):
    code = "import sys; from robo_assets.definitions import defs; print(len(defs.assets), *sys.modules)"
    environment = {**os.environ, "ROBO_ASSETS_CONFIG": str(settings_file)}
    loaded = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    count, *modules = loaded.stdout.split()
    assert int(count) == sum(map(len, CHAINS.values()))
    assert not {"torch", "diffusers", "tensorflow", "ray"}.intersection(modules)
    assert loaded.stderr == ""


def test_with_no_settings_file_it_says_what_to_do_and_then_finds_the_demo(settings_file, monkeypatch):
    checkout = settings_file.parent / "checkout"
    (checkout / "demo").mkdir(parents=True)
    monkeypatch.chdir(checkout)
    monkeypatch.delenv("ROBO_ASSETS_CONFIG", raising=False)
    (note,) = default_definitions().resolve_all_asset_specs()
    assert "robo-assets init" in note.description
    settings_file.rename(checkout / "demo/robo_assets.toml")
    assert dg.AssetKey(["droid", "videos"]) in default_definitions().resolve_all_asset_keys()


@pytest.mark.parametrize("setting", [{"schedule": "nightly"}, {"schedule_timezone": "Mars/Olympus"}])
def test_a_bad_schedule_names_its_dataset_and_value(lab, setting):
    lab.configure(**setting)
    with pytest.raises(UsageError, match=rf"(?s)datasets\.notes.*{next(iter(setting.values()))}"):
        build_definitions(lab.file)


def test_a_team_adds_the_assets_to_its_own_code_location(lab):
    @dg.asset(deps=[dg.AssetKey(["notes", "splits"])])
    def trained_model():
        return dg.MaterializeResult(metadata={"samples": len((lab.out / "train.txt").read_text().split())})

    merged = dg.Definitions.merge(lab.definitions, dg.Definitions([trained_model]))
    dg.Definitions.validate_loadable(merged)
    lab.instance.add_dynamic_partitions("notes", ["b"])
    result = dg.materialize(merged.assets, instance=lab.instance, partition_key="b")
    assert result.asset_materializations_for_node("trained_model")[0].metadata["samples"].value == 2


def with_a_teams_asset(file, is_under_their_executor):
    @dg.asset(deps=[dg.AssetKey(["notes", "splits"])])
    def trained_model(): ...

    ours, theirs = (
        build_definitions(file),
        dg.multiprocess_executor.configured({"start_method": {"forkserver": {"preload_modules": ["dagster"]}}}),
    )
    executor, selection = (theirs, "*") if is_under_their_executor else (ours.executor, "trained_model")
    job = dg.define_asset_job("some", selection)
    return dg.Definitions([*ours.assets, trained_model], jobs=[job], executor=executor).resolve_job_def("some")


def test_a_teams_asset_still_gets_a_process_of_its_own_from_our_executor(lab):
    job = dg.build_reconstructable_job(__name__, "with_a_teams_asset", (str(lab.file), False))
    with dg.execute_job(job, lab.instance) as result:
        (event,) = result.get_step_success_events()
    assert event.pid != os.getpid()


def test_a_teams_own_executor_gives_each_step_a_process_and_builds_the_same(lab):
    lab.instance.add_dynamic_partitions("notes", ["b"])
    job = dg.build_reconstructable_job(__name__, "with_a_teams_asset", (str(lab.file), True))
    with dg.execute_job(job, lab.instance, tags={"dagster/partition": "b"}) as result:
        assert result.success
    assert sorted((lab.out / "train.txt").read_text().split()) == ["b0", "b1"]
