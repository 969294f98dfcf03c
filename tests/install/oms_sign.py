"""Signs a skill in the OpenSSF model-signing format: DIR KEY HASH [CERTIFICATE...]."""

import base64
import hashlib
import json
import pathlib
import subprocess
import sys


def openssl(*args, data=None):
    return subprocess.run(["openssl", *args], input=data, capture_output=True, check=True).stdout


def text(data):
    return base64.b64encode(data).decode()


folder, key, algorithm, *chain = sys.argv[1:]
folder = pathlib.Path(folder)
ignored = [".gitignore", "skill.oms.sig"]
hashes = {
    str(path.relative_to(folder)): hashlib.sha256(path.read_bytes())
    for path in sorted(folder.rglob("*"))
    if path.is_file() and path.name not in ignored
}
whole = hashlib.sha256(b"".join(it.digest() for it in hashes.values()))
payload = json.dumps({
    "_type": "https://in-toto.io/Statement/v1",
    "subject": [{"name": folder.name, "digest": {"sha256": whole.hexdigest()}}],
    "predicateType": "https://model_signing/signature/v1.0",
    "predicate": {
        "serialization": {
            "method": "files", "hash_type": "sha256",
            "allow_symlinks": False, "ignore_paths": ignored,
        },
        "resources": [
            {"name": name, "algorithm": "sha256", "digest": it.hexdigest()}
            for name, it in hashes.items()
        ],
    },
}).encode()
kind = b"application/vnd.in-toto+json"
message = b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload)
if chain:
    ders = [openssl("x509", "-in", it, "-outform", "der") for it in chain]
    material = {"x509CertificateChain": {"certificates": [{"rawBytes": text(it)} for it in ders]}}
else:
    public = openssl("pkey", "-in", key, "-pubout")
    material = {"publicKey": {"hint": hashlib.sha256(public).hexdigest()}}
(folder / "skill.oms.sig").write_text(json.dumps({
    "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
    "verificationMaterial": material,
    "dsseEnvelope": {
        "payload": text(payload),
        "payloadType": kind.decode(),
        "signatures": [{"sig": text(openssl("dgst", f"-{algorithm}", "-sign", key, data=message))}],
    },
}))
