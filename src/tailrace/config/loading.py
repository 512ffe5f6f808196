"""Builds a `Config` from a TOML file, the environment and flags, and lists what it holds."""

import logging
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from tailrace.config.declared import as_text, declared, owner
from tailrace.config.environment import read_environment
from tailrace.config.sections import Config
from tailrace.errors import ConfigError, did_you_mean

HIDDEN = "[hidden]"

logger = logging.getLogger(__name__)


def load(
    settings: Mapping[str, object] | None = None,
    *,
    file: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Config:
    """`settings` override the environment, which overrides the file."""
    variables = read_environment(environment or {})
    for notice in variables.notices:
        logger.warning(notice)
    given: list[tuple[str, object, str]] = []
    if file:
        given += [(key, value, str(file)) for key, value in _flatten(_read_toml(file))]
    given += variables.settings
    given += [(key, value, "") for key, value in _flatten(settings or {})]
    return _build(given)


def assignments(pairs: Iterable[str]) -> dict[str, str]:
    """Reads the `KEY=VALUE` arguments of `--set`."""
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE, not {pair!r}")
        settings[key.strip()] = value
    return settings


def listing(config: Config) -> dict[str, str]:
    """Every setting's value as text, by key, with secrets masked."""
    listed = {}
    for setting in declared().values():
        value = setting.value_in(config)
        members = dict(_flatten({setting.key: value}))
        for key, member in members.items():
            text = as_text(member)
            listed[key] = HIDDEN if setting.secret and text else text
    return dict(sorted(listed.items()))


def _build(given: Iterable[tuple[str, object, str]]) -> Config:
    section_types = get_type_hints(Config)
    sections: dict[str, dict[str, Any]] = {name: {} for name in section_types}
    for key, value, origin in given:
        where = f" (in {origin})" if origin else ""
        setting = owner(key)
        if setting is None:
            raise ConfigError(f"there is no setting {key}{where}", hint=_nearest(key))
        section = sections[setting.section]
        if setting.is_family:
            member = key.removeprefix(setting.key + ".")
            section.setdefault(setting.attribute, {})[member] = as_text(value)
            continue
        try:
            section[setting.attribute] = setting.read(value)
        except ValueError as expected:
            shown = HIDDEN if setting.secret else repr(as_text(value))
            raise ConfigError(f"{key}{where} must be {expected}, not {shown}") from None
    return Config(**{name: section_types[name](**values) for name, values in sections.items()})


def _nearest(key: str) -> str | None:
    if key in declared():
        return f"its members are called {key}.<name>"
    return did_you_mean(key, declared())


def _flatten(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text", hint="save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{file} is not valid TOML: {error}") from None
