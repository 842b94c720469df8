from robo_assets_tests.cli.conftest import run
from robo_assets_tests.releases.test_0_1 import project  # noqa: F401
from robo_assets_tests.support import published


def test_what_a_release_built_is_frozen_and_compared_with_no_build_first(project):  # noqa: F811
    assert "warning: " not in run("snapshot", "v1").stderr.replace("warning: laion: it reads raw shards", "")
    frozen = list(project.glob("out/*.snapshots/v1"))
    assert len(frozen) >= 5
    assert all(published(at) == published(at.parent.with_suffix("")) for at in frozen)
    assert run("diff", "v1").stdout.count("0 added, 0 removed, 0 changed, 0 moved") == len(frozen)
    run("verify", "--snapshot", "v1")
