"""Holds a Guardian, and its own client, to the standard: `check.py BINARY SCHEMAS`."""

import base64
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf import json_format
from jsonschema import ValidationError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

import acs
import samples
from acs import Json, Schemas, Session, Transport

BINARY, FOLDER = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
SCHEMAS = Schemas(FOLDER)
VECTORS = json.loads((FOLDER / "vectors.json").read_text())
SECRET = bytes.fromhex(VECTORS["ikm_hex"])
SERVE = [str(BINARY), "serve", "--secret-file", "secret", "--key-id", "k1"]


def run(*arguments: str) -> str:
    return subprocess.run([BINARY, *arguments], check=True, stdout=subprocess.PIPE).stdout.decode()


def over_http(url: str, verb: str = "POST") -> Transport:
    def send(body: bytes) -> bytes:
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        connection.request(verb, urlsplit(url).path, body)
        return connection.getresponse().read()

    return send


def over_pipes(server: subprocess.Popen[bytes]) -> Transport:
    def send(body: bytes) -> bytes:
        assert server.stdin and server.stdout
        server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        server.stdin.flush()
        length = int(server.stdout.readline().removeprefix(b"Content-Length:"))
        assert server.stdout.readline() == b"\r\n"
        return server.stdout.read(length)

    return send


def listen(answer: Callable[[bytes], bytes]) -> str:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = answer(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def check_vectors(transport: Transport) -> None:
    """First that this client is right, so that its verdict on the server counts."""
    example, request = VECTORS["spec_key"], VECTORS["request"]
    assert acs.session_key(SECRET, example["session_id"]).hex() == example["key_hex"]
    key = acs.session_key(SECRET, request["params"]["metadata"]["session_id"])
    assert key.hex() == VECTORS["session_key_hex"]
    assert acs.signature(request, key, "k1") == request["params"]["signature"]
    assert acs.request_hash(request) == VECTORS["request_hash_of_unsigned_params"]
    assert all(acs.entry_hash(it) == it["entry_hash"] for it in VECTORS["chain"])
    SCHEMAS.check_response(request, VECTORS["response"], key)
    try:
        SCHEMAS.check({"jsonrpc": "2.0", "id": 1, "result": {}}, "response-envelope.json")
    except ValidationError:
        pass
    else:
        raise AssertionError("the schemas accept anything")

    # The published request is long stale, which the server tells only to a right signature.
    response = json.loads(transport(json.dumps(request).encode()))
    SCHEMAS.check_response(request, response, key)
    assert response["error"]["code"] == -32006


def check_session(transport: Transport, secret: bytes, fleet: Callable[..., Any]) -> None:
    it = Session(SCHEMAS, transport, secret, "k1")
    message = ("steps/userMessage", samples.STEPS["steps/userMessage"])
    ping = acs.unsigned(it.request("system/ping", {"echo": "hi"}))
    assert it.post(ping, is_authentic=False) == "allow" and it.last["payload"]["echo"] == "hi"
    assert it.send(*message) == -32003
    assert (
        it.send("handshake/hello", {**samples.HELLO, "acs_versions_supported": ["2.0.0"]}) == -32001
    )
    assert it.send("handshake/hello", samples.HELLO) == "hello"
    assert it.last["on_decision_failure"] == "deny" and "acs-core" in it.last["profiles_accepted"]
    assert sorted(it.last["methods_evaluated"]) == sorted(samples.HELLO["methods_implemented"])
    assert it.send("handshake/hello", {**samples.HELLO, "provenance_producer": "none"}) == -32000
    for method, payload in samples.STEPS.items():
        assert it.send(method, payload) == "allow", it.last

    once = it.request(*message, nonce="n" * 16)
    assert it.batch([once, once, it.request("system/ping", {})]) == ["allow", -32005, "allow"]
    assert it.post(acs.unsigned(it.request(*message)), is_authentic=False) == -32004
    assert it.post({**it.request(*message), "id": 1}, is_authentic=False) == -32004
    assert it.send(*message, timestamp="2001-01-01T01:00:00+01:00") == -32006
    astray = {"agent_id": "peer", "session_id": it.id, "session_state": {"chain_hash": "0" * 64}}
    assert it.send(*message, metadata=astray) == -32007
    other = {"algorithm": "sha-256", "value": "22" * 32}
    assert it.send("steps/skillLoad", {**samples.LOAD, "digest": other}) == "deny"
    assert it.send("steps/toolCallRequest", samples.SHELL) == "ask"
    fleet("answer", it.last["policy_data"]["question_id"], "allow")
    assert it.send("steps/toolCallRequest", samples.SHELL) == "allow"
    assert it.send("steps/sessionEnd", {"reason": "completed"}) == "allow"

    previous = None
    for step, (request, head) in zip(fleet("chain", it.id), it.chained, strict=True):
        entry = step["entry"]
        SCHEMAS.check(entry, "context-entry.json")
        assert entry["previous_hash"] == previous and acs.entry_hash(entry) == head
        assert entry["request_hash"] == acs.request_hash(request)
        previous = head

    bom = fleet("agbom", it.id)
    error = JsonStrictValidator(SchemaVersion.V1_6).validate_str(json.dumps(bom))
    assert error is None, error
    parts = {part["bom-ref"] for part in bom["components"] + bom["services"]}
    assert {"report", "adapter", "search", "wiki"} <= parts
    assert all(set(whole["assemblies"]) <= parts for whole in bom["compositions"])


def check_own_client(transport: Transport, fleet: Callable[..., Any]) -> None:
    exchanges: list[tuple[Json, Json]] = []

    def relay(body: bytes) -> bytes:
        answer = transport(body)
        exchanges.append((json.loads(body), json.loads(answer)))
        if (result := exchanges[-1][1]["result"]).get("decision") == "ask":
            fleet("answer", result["policy_data"]["question_id"], "deny")
        return answer

    flags = ["--guardian", listen(relay), "--secret-file", "secret", "--key-id", "k1"]
    command = ["exec", *flags, "--workspace", "project", "--skill", "pdf", "--"]
    run(*command, "touch", "made")
    assert subprocess.run([BINARY, *command, "rm", "made"], check=False).returncode == 77
    for request, response in exchanges:
        key = acs.session_key(base64.b64encode(SECRET), request["params"]["metadata"]["session_id"])
        SCHEMAS.check_request(request)
        assert request["params"]["signature"] == acs.signature(request, key, "k1")
        SCHEMAS.check_response(request, response, key)
    steps = ("skillRegister", "skillLoad", "skillUnload", "toolCallRequest", "toolCallResult")
    hooks = {f"steps/{it}" for it in steps}
    assert hooks <= {request["method"] for request, _ in exchanges}


def check_traces(exports: list[bytes]) -> None:
    names = set()
    for export in exports:
        assert samples.MARKER.encode() not in export
        # OTLP writes ids in hex, where plain protobuf JSON has base64.
        plain = re.sub(
            rb'("(?:trace|span)Id":")(\w+)',
            lambda it: it[1] + base64.b64encode(bytes.fromhex(it[2].decode())),
            export,
        )
        request = json_format.Parse(plain, ExportTraceServiceRequest())
        for span in request.resource_spans[0].scope_spans[0].spans:
            assert (len(span.trace_id), len(span.span_id)) == (16, 8)
            assert {"acs.request_id", "acs.session.id"} <= {it.key for it in span.attributes}
            names |= {span.name, span.events[0].name, *(it.key for it in span.attributes)}
    assert {"acs.skill.unload", "acs.agbom", "acs.decision", "acs.decision.failure"} <= names
    assert {"acs.content.types", "acs.compact.entry_count", "acs.provenance.origin"} <= names


def main() -> None:
    Path("secret").write_bytes(base64.b64encode(SECRET) + b"\n")
    for folder in ("pdf", "project", "home"):
        Path(folder).mkdir()
    Path("pdf/SKILL.md").write_text("---\nname: pdf\ndescription: Makes reports.\n---\n")
    os.environ.update(HOME=os.path.abspath("home"), SKILLREIN_HOME=os.path.abspath("state"))
    run("approve", "pdf", "--yes", "--cap", "fs.write.irrev(out)")
    exports: list[bytes] = []

    def collect(body: bytes) -> bytes:
        exports.append(body)
        return b"{}"

    command = [*SERVE, "--listen", "0", "--otlp", listen(collect)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().strip()

            def fleet(*arguments: str) -> Any:
                return json.loads(run("fleet", "--guardian", url, "--json", *arguments))

            check_vectors(over_http(url))
            check_session(over_http(url), SECRET, fleet)
            with subprocess.Popen(
                [*SERVE, "--stdio"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            ) as piped:
                # The other reading of the same file.
                check_session(over_pipes(piped), base64.b64encode(SECRET), fleet)
            check_own_client(over_http(url), fleet)
            metrics = over_http(url.replace("/acs", "/metrics"), "GET")(b"").decode()
            # The library's OpenMetrics parser has no annotations.
            families = text_string_to_metric_families(metrics)  # type: ignore[no-untyped-call]
            kinds = {family.type for family in families}
            assert kinds == {"counter", "gauge", "histogram"}
        finally:
            server.terminate()
    check_traces(exports)

    untried = [it for it in SCHEMAS.ids if it.startswith("hooks/") and it not in SCHEMAS.used]
    assert not untried, untried
    print(f"{SCHEMAS.used['request-envelope.json']} exchanges fit the ACS schemas.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
