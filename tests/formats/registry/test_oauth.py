"""Bearer tokens for the registry."""

from contextlib import closing

import pytest

from tailrace.config.loading import listing, load
from tailrace.errors import ConfigError, Unavailable
from tailrace.formats import Schema, open_registry
from tests.support.oauth import CLIENT, SECRET, Issuer
from tests.support.registry import RegistryServer

INT = Schema("AVRO", '"int"')


def settings(url, **bearer):
    given = {f"bearer.auth.{key.replace('_', '.')}": value for key, value in bearer.items()}
    return load({"ksql.schema.registry": {"url": url} | given}, environment={})


def opened(url, **bearer):
    return closing(open_registry(settings(url, **bearer), None))


@pytest.fixture
def server():
    with RegistryServer() as server:
        yield server


@pytest.fixture
def issuer(server):
    with Issuer() as issuer:
        server.authorization = "none yet"
        issuer.on_issue = lambda token: setattr(server, "authorization", f"Bearer {token}")
        yield issuer


def login(issuer, secret=SECRET):
    return {"issuer_endpoint_url": issuer.url, "client_id": CLIENT, "client_secret": secret}


def test_a_token_is_kept_until_it_is_refused_or_old(server, issuer):
    with opened(server.url, **login(issuer), scope="schemas") as registry:
        assert registry.register("s", INT) == registry.latest("s").id == 1
        assert issuer.forms == [{"grant_type": ["client_credentials"], "scope": ["schemas"]}]
        server.authorization, issuer.seconds = "revoked", 0
        assert registry.latest("s").id == 1
        assert len(issuer.tokens) == 2
        before = server.requests
        assert registry.latest("s").id == 1
        assert (len(issuer.tokens), server.requests - before) == (3, 1)


def test_a_refusal_names_the_issuer_and_no_secret_shows(server, issuer):
    wrong = login(issuer, "guess")
    with opened(server.url, **wrong) as registry, pytest.raises(Unavailable) as refusal:
        registry.latest("s")
    assert "the OAuth issuer gave no token: status 401 invalid_client" in str(refusal.value)
    assert "guess" not in f"{refusal.value} {listing(settings(server.url, **wrong))}"


def test_a_fixed_token_is_sent(server):
    server.authorization = "Bearer abc"
    with opened(server.url, token="abc") as registry:
        assert registry.register("s", INT) == 1


@pytest.mark.parametrize(
    ("login", "bearer", "message"),
    [
        ("", {"client_id": "a"}, "either token, or all of"),
        ("", {"tokn": "a"}, "there is no setting"),
        ("", {"token": "a\nb"}, "one word"),
        ("ada:p@", {"token": "a"}, "not both"),
    ],
)
def test_settings_that_cannot_work_are_refused(server, login, bearer, message):
    with pytest.raises(ConfigError, match=message):
        opened(server.url.replace("//", f"//{login}"), **bearer)
