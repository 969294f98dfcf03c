"""An ACS client, written from the standard alone, that validates all it sends and receives."""

import base64
import copy
import hashlib
import hmac
import json
import re
import uuid
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import rfc8785
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

Json = dict[str, Any]
Transport = Callable[[bytes], bytes]


def session_key(secret: bytes, session_id: str) -> bytes:
    """HKDF-SHA256 without a salt, for one block."""
    extracted = hmac.digest(b"", secret, "sha256")
    return hmac.digest(extracted, session_id.encode() + b"\x01", "sha256")


def signed_part(envelope: Json) -> Json:
    part: Json = next(envelope[it] for it in ("params", "result", "error") if it in envelope)
    return part


def unsigned(envelope: Json) -> Json:
    bare = copy.deepcopy(envelope)
    signed_part(bare).pop("signature", None)
    return bare


def signature(envelope: Json, key: bytes, key_id: str) -> Json:
    tag = hmac.digest(key, rfc8785.dumps(unsigned(envelope)), "sha256")
    return {"algorithm": "HMAC-SHA256", "value": base64.b64encode(tag).decode(), "key_id": key_id}


def request_hash(request: Json) -> str:
    return hashlib.sha256(rfc8785.dumps(unsigned(request)["params"])).hexdigest()


def entry_hash(entry: Json) -> str:
    bare = {name: it for name, it in entry.items() if name not in ("entry_hash", "previous_hash")}
    previous = bytes.fromhex(entry["previous_hash"] or "")
    return hashlib.sha256(rfc8785.dumps(bare) + previous).hexdigest()


class Schemas:
    def __init__(self, folder: Path) -> None:
        documents = {path: json.loads(path.read_text()) for path in folder.rglob("*.json")}
        schemas = {path: it for path, it in documents.items() if "$id" in it}
        self.ids = {str(path.relative_to(folder)): it["$id"] for path, it in schemas.items()}
        resources = [(it["$id"], Resource.from_contents(it)) for it in schemas.values()]
        self.registry: Registry[Any] = Registry().with_resources(resources)
        self.used: Counter[str] = Counter()
        formats = Draft202012Validator.FORMAT_CHECKER.checkers
        assert {"uuid", "date-time", "uri"} <= formats.keys(), "a format would go unchecked"

    def check(self, value: object, file: str, fragment: str = "") -> None:
        Draft202012Validator(
            {"$ref": self.ids[file] + fragment},
            registry=self.registry,
            format_checker=Draft202012Validator.FORMAT_CHECKER,
        ).validate(value)
        self.used[file] += 1

    def check_request(self, request: Json) -> None:
        self.check(request, "request-envelope.json")
        method, payload = request["method"], request["params"]["payload"]
        if method == "handshake/hello":
            self.check(payload, "handshake.json", "#/$defs/ClientHello")
        elif method.startswith(("steps/", "agbom/", "system/")):
            name = re.sub("/|(?=[A-Z])", "-", method.removeprefix("steps/")).lower()
            self.check(payload, f"hooks/{name}.json")

    def check_response(self, request: Json, response: Json, key: bytes | None) -> None:
        """Without a key, the request was one that must get no signature."""
        self.check(response, "response-envelope.json")
        assert response["id"] == request["id"], response
        expected = key and signature(response, key, request["params"]["signature"]["key_id"])
        assert signed_part(response).get("signature") == expected, response
        if "error" in response:
            assert {"reason", "message"} <= response["error"]["data"].keys(), response
        elif request["method"] == "handshake/hello":
            self.check(response["result"], "handshake.json", "#/$defs/ServerHello")
        else:
            self.check(response["result"], "response-envelope.json", "#/$defs/AcsResult")
            assert response["result"]["request_id"] == request["params"]["request_id"], response


class Session:
    def __init__(self, schemas: Schemas, transport: Transport, secret: bytes, key_id: str) -> None:
        self.schemas, self.transport, self.key_id = schemas, transport, key_id
        self.id = str(uuid.uuid4())
        self.key = session_key(secret, self.id)
        # The requests that entered the chain, each with the head that it was answered with.
        self.chained: list[tuple[Json, str]] = []

    def request(self, method: str, payload: Json, **params: object) -> Json:
        envelope: Json = {"jsonrpc": "2.0", "id": str(uuid.uuid4()), "method": method}
        envelope["params"] = {
            "acs_version": "0.1.0",
            "request_id": str(uuid.uuid4()),
            "timestamp": datetime.now(UTC).isoformat(),
            "metadata": {"agent_id": "peer", "session_id": self.id},
            "payload": payload,
            **params,
        }
        envelope["params"]["signature"] = signature(envelope, self.key, self.key_id)
        return envelope

    def batch(self, requests: list[Json]) -> list[str | int]:
        responses = json.loads(self.transport(json.dumps(requests).encode()))
        return [self.take(*pair, self.key) for pair in zip(requests, responses, strict=True)]

    def post(self, request: Json, *, is_authentic: bool = True) -> str | int:
        """Gives the decision, the error's code, or `hello`. `last` has the rest."""
        response = json.loads(self.transport(json.dumps(request, indent=1).encode()))
        return self.take(request, response, self.key if is_authentic else None)

    def send(self, method: str, payload: Json, **params: object) -> str | int:
        return self.post(self.request(method, payload, **params))

    def take(self, request: Json, response: Json, key: bytes | None) -> str | int:
        self.schemas.check_request(request)
        self.schemas.check_response(request, response, key)
        self.last = signed_part(response)
        if "chain_hash" in self.last:
            self.chained.append((request, self.last["chain_hash"]))
        outcome: str | int = self.last.get("code") or self.last.get("decision", "hello")
        return outcome
