"""A small OAuth issuer on loopback, whose signed tokens a real broker can verify."""

import json
import time
from base64 import b64encode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.stand_in import StandIn

CLIENT, SECRET, AUDIENCE = "tailrace", "s3cret", "kafka"


class Issuer(StandIn):
    """`with Issuer() as issuer:` grants tokens at `issuer.url`, and lists its key at `keys_url`."""

    def __init__(self, seconds=3600):
        self.seconds = seconds
        self.tokens = []
        self.forms = []
        self.on_issue = lambda token: None
        self._key = rsa.generate_private_key(65537, 2048)
        super().__init__(_Handler)
        self._http.issuer = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/token"
        self.keys_url = f"http://127.0.0.1:{self._http.server_port}/keys"

    def keys(self):
        modulus = _encoded(self._key.public_key().public_numbers().n.to_bytes(256))
        return 200, {
            "keys": [{"kty": "RSA", "kid": "1", "alg": "RS256", "n": modulus, "e": "AQAB"}]
        }

    def grant(self, authorization, form):
        if authorization != "Basic " + b64encode(f"{CLIENT}:{SECRET}".encode()).decode():
            return 401, {"error": "invalid_client"}
        now = int(time.time())
        claims = {"sub": CLIENT, "aud": AUDIENCE, "iat": now, "exp": now + self.seconds}
        parts = {"alg": "RS256", "kid": "1"}, claims | {"jti": str(len(self.tokens))}
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        self.tokens.append(token := f"{signed}.{_encoded(signature)}")
        self.forms.append(form)
        self.on_issue(token)
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.seconds}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(*self.server.issuer.keys())

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self._answer(*self.server.issuer.grant(self.headers["Authorization"], form))

    def _answer(self, status, answer):
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        """Stays quiet."""


def _encoded(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()
