"""Users, their roles and their hashed passwords."""

import asyncio
import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from tailrace.engine.session import Session
from tailrace.errors import ConfigError, Unavailable

_COST, _BLOCK_SIZE, _ROUNDS = 14, 8, 5
"""One of OWASP's settings for scrypt: 16 MiB of memory."""
_HASH = re.compile(r"scrypt:(1[0-7]):([1-8]):([1-9]):((?:[0-9a-f]{2})+):([0-9a-f]{64})")
_ROLES = {"admin": False, "read-only": True}
_MAX_WAITING = 32


@dataclass(frozen=True)
class User:
    name: str
    read_only: bool


ANONYMOUS = User("default", read_only=False)
"""Everybody, on a node without users."""


def user_of(scope: Mapping[str, Any]) -> User:
    """Who sent a request, as `AccessControl` found."""
    user: User = scope.get("user", ANONYMOUS)
    return user


def session_of(scope: Mapping[str, Any]) -> Session:
    user = user_of(scope)
    return Session(user=user.name, read_only=user.read_only)


def hash_password(password: str) -> str:
    salt = secrets.token_bytes(16)
    digest = _scrypt(password, salt, _COST, _BLOCK_SIZE, _ROUNDS)
    return f"scrypt:{_COST}:{_BLOCK_SIZE}:{_ROUNDS}:{salt.hex()}:{digest.hex()}"


class Users:
    """The users that the `users.*` settings declare."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        names = {_name_in(key) for key in settings}
        self._users = {name: _declared(name, settings) for name in sorted(names)}
        # Hashing is slow by design, so a password that has passed is remembered by a keyed digest.
        self._key = secrets.token_bytes(32)
        self._passed: dict[str, bytes] = {}
        self._hasher = ThreadPoolExecutor(1, "passwords")
        self._waiting = 0

    def __bool__(self) -> bool:
        return bool(self._users)

    async def authenticate(self, name: str, password: str) -> User | None:
        """Returns None for a wrong name or password, and takes as long for either."""
        seal = hmac.digest(self._key, password.encode(errors="replace"), "sha256")
        if self._remembers(name, seal):
            return self._users[name][0]
        if self._waiting >= _MAX_WAITING:
            raise Unavailable("too many logins are waiting to be checked", hint="try again soon")
        self._waiting += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._hasher, self._check, name, password, seal)
        finally:
            self._waiting -= 1

    def _remembers(self, name: str, seal: bytes) -> bool:
        return hmac.compare_digest(self._passed.get(name, b""), seal)

    def _check(self, name: str, password: str, seal: bytes) -> User | None:
        user, stored = self._users.get(name) or next(iter(self._users.values()))
        if self._remembers(name, seal) or (_matches(password, stored) and user.name == name):
            self._passed[name] = seal
            return user
        return None


def _name_in(key: str) -> str:
    name, _, attribute = key.rpartition(".")
    if not name or attribute not in ("password", "role"):
        raise ConfigError(
            f"there is no setting users.{key}",
            hint="a user has users.<name>.password and users.<name>.role",
        )
    return name


def _declared(name: str, settings: Mapping[str, str]) -> tuple[User, str]:
    role, stored = settings.get(f"{name}.role", ""), settings.get(f"{name}.password", "")
    if role not in _ROLES:
        raise ConfigError(f"users.{name}.role must be admin or read-only, not {role!r}")
    if not _HASH.fullmatch(stored):
        raise ConfigError(
            f"users.{name}.password must be a hash, not the password itself",
            hint="make one with `tailrace hash-password`",
        )
    return User(name, _ROLES[role]), stored


def _matches(password: str, stored: str) -> bool:
    _, cost, block_size, rounds, salt, digest = stored.split(":")
    found = _scrypt(password, bytes.fromhex(salt), int(cost), int(block_size), int(rounds))
    return hmac.compare_digest(found.hex(), digest)


def _scrypt(password: str, salt: bytes, cost: int, block_size: int, rounds: int) -> bytes:
    secret = password.encode(errors="replace")
    return hashlib.scrypt(
        secret, salt=salt, n=1 << cost, r=block_size, p=rounds, maxmem=256 << 20, dklen=32
    )
