"""`make cluster`."""

import subprocess

import pytest

import tailrace
from tests.support.node import environment
from tests.support.servers import SCRIPTS, free_ports, require_java
from tests.support.waiting import DEADLINE


@pytest.mark.soak
def test_it_starts_four_nodes_and_leaves_nothing_behind(tmp_path):
    require_java("kafka")
    port = free_ports(11)
    chosen = environment(LOCAL_CLUSTER_PORT=str(port), TMPDIR=str(tmp_path))
    with subprocess.Popen(
        [SCRIPTS / "cluster"], env=chosen, stdout=subprocess.PIPE, text=True
    ) as script:
        try:
            assert any(line.startswith("Ctrl-C") for line in script.stdout)
            with tailrace.connect(f"http://127.0.0.1:{port}") as connection:
                listed = connection.query(
                    "SELECT shard_num, replica FROM system.clusters WHERE is_active"
                )
            assert listed.rows == [(1, "1"), (1, "2"), (2, "1"), (2, "2")]
        finally:
            script.terminate()
        assert script.wait(3 * DEADLINE) == 0
    assert list(tmp_path.iterdir()) == []
