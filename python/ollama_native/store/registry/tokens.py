"""Answers a registry's challenge: a request signed with the user's key buys a token."""

import base64
import hashlib
import json
import re
import secrets
import time
from urllib.parse import parse_qsl, urlencode

import httpx

from ollama_native.errors import NetworkError
from ollama_native.store.registry.session import Session, excerpt, origin, parse_url, refusal

_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')
_EMPTY_BODY = base64.b64encode(hashlib.sha256().hexdigest().encode()).decode()


def authorization(session: Session, challenge: httpx.Response) -> str:
    """The Authorization header that the 401 response `challenge` asks for."""
    url = _token_url(session, challenge.headers.get("WWW-Authenticate", ""))
    # Public models need no key, so most pulls never pay for this import.
    from ollama_native.store.registry import keys

    signature = keys.sign(f"GET,{url},{_EMPTY_BODY}".encode())
    reply = session.request("GET", url, {"Authorization": signature})
    # Or else a registry could have us fetch a token from any server that this machine reaches, and be handed it.
    if not session.owns(reply.head.url):
        raise NetworkError(f"{origin(url)} redirects the request for a token to {origin(reply.head.url)}")
    if reply.status in (401, 403):
        raise denied(session, reply.body)
    if reply.status != 200:
        raise refusal(reply.head, f"{reply.status}: {excerpt(reply.body)}")
    try:
        answer = json.loads(reply.body)
        token = answer.get("token") or answer["access_token"]
        if re.fullmatch("[!-~]+", token):
            return f"Bearer {token}"
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        pass
    raise NetworkError(f"{origin(url)} sent no usable token")


def denied(session: Session, body: bytes) -> NetworkError:
    """Starts as Ollama's error does, since its command looks for these words."""
    from ollama_native.store.registry import keys

    return NetworkError(
        f"unauthorized: access denied{f' ({excerpt(body)})' if body.strip() else ''}; check the name, and that "
        f"your account at {origin(session.base)} has the key {keys.key_path()}.pub"
    )


def _token_url(session: Session, header: str) -> httpx.URL:
    registry = origin(session.base)
    fields = {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(header)}
    if not header.lower().startswith("bearer "):
        raise NetworkError(f"unauthorized: {registry} asks for a kind of login other than a token")
    try:
        realm = parse_url(fields.get("realm", ""))
    except ValueError:
        raise NetworkError(f"unauthorized: {registry} does not say where to get a token") from None
    # Or else a registry could have us sign for another, and be handed that one's token.
    if not session.owns(realm):
        raise NetworkError(f"realm host {origin(realm)} does not match the registry {registry}; no key was sent")
    query = [
        *parse_qsl(realm.query.decode()),
        ("nonce", secrets.token_urlsafe(16)),
        *(("scope", scope) for scope in fields.get("scope", "").split(" ")),
        ("service", fields.get("service", "")),
        ("ts", str(int(time.time()))),
    ]
    return realm.copy_with(query=urlencode(sorted(query, key=lambda pair: pair[0])).encode(), fragment=None)
