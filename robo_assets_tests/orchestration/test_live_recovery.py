import pytest

from robo_assets_tests.orchestration.live import Deployment, check_recovery_from_a_power_cut
from robo_assets_tests.orchestration.servers import CHECKOUT, PATIENCE_SECONDS

pytestmark = [pytest.mark.live, pytest.mark.timeout(3 * PATIENCE_SECONDS)]


def test_under_plain_dagster_dev_a_run_that_a_power_cut_killed_is_failed_and_retried(tmp_path):
    with Deployment(tmp_path) as site:
        check_recovery_from_a_power_cut(site, "dagster", "dev", "-w", str(CHECKOUT / "workspace.yaml"))
