"""The folders and hosts that an operator has opened to SQL."""

import glob
import re
from pathlib import Path

from tailrace.config import Config
from tailrace.warehouse.guard.allowed import denied

# No user name, no pattern and nothing that two parsers of URLs could read differently.
_URL = re.compile(r"(https?)://([\w.-]+|\[[0-9a-f:]+\])(?::(\d+))?(?:[/?][^\s{}|\\]*)?", re.ASCII)


class Outside:
    def __init__(self, config: Config) -> None:
        self._folders = [Path(folder).resolve() for folder in config.warehouse.allowed_folders]
        self._hosts = {host.lower() for host in config.warehouse.allowed_hosts}
        self._data = config.node.data_dir.resolve()

    def path(self, written: str) -> str:
        """The real, absolute form of a path that SQL may use."""
        hint = "an operator can list a folder in clickhouse.allow.folders"
        if not self._folders:
            raise denied(f"the file {written!r}", hint)
        path = str((self._folders[0] / written.replace("\0", "{")).resolve())
        if re.search(r"[{}\[\]]|::|\*\*", path):
            raise denied(f"the path {written!r}", "only * and ? may be used as patterns")
        for match in (path, *glob.glob(path, include_hidden=True)):
            real = Path(match).resolve()
            if real.is_relative_to(self._data) or not any(map(real.is_relative_to, self._folders)):
                raise denied(f"the file {written!r}", hint)
        return path

    def url(self, written: str) -> str:
        if not (match := _URL.fullmatch(written)):
            raise denied("this address", "write a plain http:// or https:// URL, with no pattern")
        host, port = match[2].lower(), match[3] or {"http": "80", "https": "443"}[match[1]]
        if not self._hosts & {host, f"{host}:{port}"}:
            hint = "an operator can list it in clickhouse.allow.hosts"
            raise denied(f"connections to {host}:{port}", hint)
        return written
