from contextlib import closing
from dataclasses import replace

import pytest

from tailrace.config.node import NodeSettings
from tailrace.engine.directory import DataDirectory
from tailrace.errors import ConfigError, UnknownVersion


def test_a_directory_serves_one_node_at_a_time(tmp_path):
    node = NodeSettings(data_dir=tmp_path)
    with closing(DataDirectory(node)), pytest.raises(ConfigError, match="in use by another node"):
        DataDirectory(node)
    DataDirectory(node).close()


@pytest.mark.parametrize(
    "change", [{"service_id": "other"}, {"bootstrap_servers": "127.0.0.1:1"}, {"shard": 2}]
)
def test_a_directory_is_not_reused_with_other_topics(tmp_path, change):
    node = NodeSettings(data_dir=tmp_path)
    DataDirectory(node).close()
    with pytest.raises(ConfigError, match="belongs to shard 1 of service 'default' on embedded"):
        DataDirectory(replace(node, **change))


def test_an_unknown_version_is_refused_by_name(tmp_path):
    (tmp_path / "tailrace.json").write_text('{"version": 7}')
    with pytest.raises(UnknownVersion, match="format version 7"):
        DataDirectory(NodeSettings(data_dir=tmp_path))
