"""The parts of a URL, as Java's URI class reads them. A malformed URL gives NULL."""

import re
from urllib.parse import quote_plus, unquote, unquote_plus

from tailrace.functions.family import Family
from tailrace.schema import INTEGER, STRING

family = Family("URL")

_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_FORBIDDEN = re.compile(r'[\x00-\x20\x7f-\x9f\s"<>\\^`{|}]')
_URL = re.compile(
    r"""(?: (?P<protocol>[a-zA-Z][a-zA-Z0-9+.-]*+): | (?![^/?#]*:) )
        (?: (?<=:) [^/#][^#]*+   # Opaque, like mailto:someone
          | (?://(?P<authority>[^/?#]*+))? (?P<path>[^?#\[\]]*+) (?:\?(?P<query>[^#]*+))? )
        (?:\#(?P<fragment>[^#]*+))?""",
    re.VERBOSE,
)
_SERVER = re.compile(r"(?:[^@]*+@)?([a-zA-Z0-9.-]++|\[[0-9a-fA-F:.]++\])(?::([0-9]{1,9})?)?")


def _part(url: str, name: str) -> str | None:
    found = _URL.fullmatch(url)
    if not found or _FORBIDDEN.search(url) or _BAD_ESCAPE.search(url):
        raise ValueError(f"{url!r} is not a URL")
    return found[name]


def _decoded(url: str, name: str) -> str | None:
    part = _part(url, name)
    return part and unquote(part)


@family.function([STRING], STRING)
def url_extract_protocol(url: str) -> str | None:
    """The scheme, such as `https`."""
    return _part(url, "protocol")


@family.function([STRING], STRING)
def url_extract_host(url: str) -> str | None:
    """The host's name or address."""
    server = _SERVER.fullmatch(_part(url, "authority") or "")
    return server[1] if server else None


@family.function([STRING], INTEGER)
def url_extract_port(url: str) -> int | None:
    """The port, or NULL if the URL names none."""
    server = _SERVER.fullmatch(_part(url, "authority") or "")
    return int(server[2]) if server and server[2] else None


@family.function([STRING], STRING)
def url_extract_path(url: str) -> str | None:
    """The path, decoded."""
    return _decoded(url, "path")


@family.function([STRING], STRING)
def url_extract_query(url: str) -> str | None:
    """What follows the `?`, decoded."""
    return _decoded(url, "query")


@family.function([STRING], STRING)
def url_extract_fragment(url: str) -> str | None:
    """What follows the `#`, decoded."""
    return _decoded(url, "fragment")


@family.function([STRING, STRING], STRING)
def url_extract_parameter(url: str, name: str) -> str | None:
    """The first value that the query gives to a parameter, decoded."""
    for parameter in (_part(url, "query") or "").split("&"):
        key, equals, value = parameter.partition("=")
        if unquote(key) == name:
            return unquote(value) if equals else None
    return None


@family.function([STRING], STRING)
def url_encode_param(text: str) -> str:
    """The text, escaped as a form's value is."""
    return quote_plus(text, safe="*").replace("~", "%7E")


@family.function([STRING], STRING)
def url_decode_param(text: str) -> str | None:
    """Reverses URL_ENCODE_PARAM."""
    return None if _BAD_ESCAPE.search(text) else unquote_plus(text)
