"""The backup file: a tar archive of a data directory, which ends with a manifest of checksums."""

import hashlib
import shutil
import tarfile
import tempfile
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import msgspec

from tailrace.errors import Rejected
from tailrace.versioned import decode_versioned
from tailrace.warehouse.store import sync_path

VERSION = 1
ARCHIVE = "backup.tar"
_MANIFEST = "backup.json"
_CHUNK_BYTES = 1 << 20


class _Manifest(msgspec.Struct):
    version: int
    entries: dict[str, str]
    """By path: a file's SHA-256, a link's target, or nothing for a folder."""


def archive(folder: Path) -> Generator[bytes, None, None]:
    """The bytes of a backup. `tarfile` itself would write a whole file before it returned."""
    entries = {}
    for path in sorted(folder.rglob("*")):
        member = tarfile.TarInfo(str(path.relative_to(folder)))
        if path.is_symlink():
            member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
        elif path.is_dir():
            member.type, member.mode = tarfile.DIRTYPE, 0o755
        else:
            member.size = path.stat().st_size
        yield member.tobuf()
        entries[member.name] = member.linkname
        if member.isfile():
            digest = hashlib.sha256()
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    digest.update(chunk)
                    yield chunk
            yield bytes(-member.size % tarfile.BLOCKSIZE)
            entries[member.name] = digest.hexdigest()
    manifest = msgspec.json.encode(_Manifest(VERSION, entries))
    member = tarfile.TarInfo(_MANIFEST)
    member.size = len(manifest)
    yield member.tobuf() + manifest + bytes(-member.size % tarfile.BLOCKSIZE + tarfile.RECORDSIZE)


def save(chunks: Iterable[bytes], folder: Path) -> int:
    """Writes a backup, which gets its name only once it is whole. Returns its size."""
    path = folder / ARCHIVE
    if path.exists():
        raise Rejected(f"{folder} already holds a backup", hint="name another directory")
    partial = path.with_suffix(".partial")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch(0o600)
            with partial.open("wb") as file:
                file.writelines(chunks)
            _verify(partial)
            _sync([partial])
            partial.rename(path)
            _sync([folder])
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Rejected(f"cannot write a backup in {folder}: {error}") from None
    return path.stat().st_size


def restore(folder: Path, data_dir: Path) -> None:
    """Makes a data directory, which appears whole or not at all."""
    path = folder / ARCHIVE
    if not path.is_file():
        raise Rejected(f"{folder} holds no finished backup: there is no {ARCHIVE}")
    try:
        if data_dir.exists() and any(data_dir.iterdir()):
            raise Rejected(f"{data_dir} is not empty", hint="restore into a new directory")
        _verify(path)
        data_dir = data_dir.resolve()
        data_dir.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=f"{data_dir.name}.restoring-", dir=data_dir.parent))
        try:
            with tarfile.open(path, "r:") as tar:
                tar.extractall(draft, filter="data")
            (draft / _MANIFEST).unlink()
            _sync([draft, *(each for each in draft.rglob("*") if not each.is_symlink())])
            draft.rename(data_dir)
            _sync([data_dir.parent])
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except (OSError, tarfile.TarError) as error:
        raise Rejected(f"cannot restore {path} into {data_dir}: {error}") from None


def _sync(paths: Iterable[Path]) -> None:
    for path in paths:
        sync_path(path)


def _verify(path: Path) -> None:
    try:
        with tarfile.open(path, "r:") as tar:
            found = dict(_entries(tar))
            if found.pop(_MANIFEST, None) is None or not (last := tar.extractfile(_MANIFEST)):
                raise Rejected(f"the backup {path} is cut short or damaged: it has no {_MANIFEST}")
            listed = decode_versioned(last.read(), _Manifest, VERSION, f"the backup {path}").entries
    except (tarfile.TarError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Rejected(f"the backup {path} is cut short or damaged: {error}") from None
    for name in sorted(listed.keys() | found.keys()):
        if listed.get(name) != found.get(name):
            raise Rejected(f"the backup {path} is damaged: {name} does not match its checksum")


def _entries(tar: tarfile.TarFile) -> Iterator[tuple[str, str]]:
    for member in tar:
        if member.isfile() and (file := tar.extractfile(member)):
            digest = hashlib.sha256()
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
            yield member.name, digest.hexdigest()
        else:
            yield member.name, member.linkname
