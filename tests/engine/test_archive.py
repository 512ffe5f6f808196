"""The backup file: what goes in comes out, and anything else is refused by name."""

import pytest

from tailrace.engine.backup.archive import ARCHIVE, archive, restore, save
from tailrace.errors import Rejected


@pytest.fixture
def data(tmp_path):
    (tmp_path / "node/store/empty").mkdir(parents=True)
    (tmp_path / "node/store/part").write_bytes(b"row" * 1000)
    (tmp_path / "node/link").symlink_to("store")
    return b"".join(archive(tmp_path / "node"))


def test_files_folders_and_links_come_back(tmp_path, data):
    save([data], tmp_path / "backup")
    restore(tmp_path / "backup", copy := tmp_path / "copy")
    assert (copy / "link/part").read_bytes() == b"row" * 1000
    assert sorted(p.name for p in copy.rglob("*")) == ["empty", "link", "part", "store"]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data.replace(b"rowrow", b"rowcow", 1), "store/part does not match"),
        (lambda data: data[:3000], "cut short"),
        (lambda data: data[: data.index(b"backup.json")], "has no backup.json"),
        (lambda data: b"", "cut short"),
    ],
)
def test_damage_is_refused_and_leaves_nothing(tmp_path, data, damage, reason):
    with pytest.raises(Rejected, match=reason):
        save([damage(data)], tmp_path / "backup")
    with pytest.raises(Rejected, match="no finished backup"):
        restore(tmp_path / "backup", tmp_path / "copy")
    (tmp_path / "backup" / ARCHIVE).write_bytes(damage(data))
    with pytest.raises(Rejected, match=reason):
        restore(tmp_path / "backup", tmp_path / "copy")
    assert sorted(p.name for p in tmp_path.iterdir()) == ["backup", "node"]


def test_nothing_is_overwritten(tmp_path, data):
    save([data], tmp_path / "backup")
    with pytest.raises(Rejected, match="already holds a backup"):
        save([data], tmp_path / "backup")
    with pytest.raises(Rejected, match="is not empty"):
        restore(tmp_path / "backup", tmp_path / "node")
