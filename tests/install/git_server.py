"""Serves the current folder and prints the port: as plain files with Git LFS, or, given a
certificate, by git's own protocol over TLS to the user `me` with the password `word`."""

import base64
import http.server
import json
import os
import ssl
import subprocess
import sys


class Git(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:word").decode():
            self.wfile.write(
                b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\nContent-Length: 0\r\n\r\n'
            )
            return
        path, _, query = self.path.partition("?")
        request = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", "0")))
        answer = subprocess.check_output(["git", "http-backend"], input=body, env=request)
        length = len(answer.partition(b"\r\n\r\n")[2])
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n%b" % (length, answer))

    do_POST = do_GET


class Files(http.server.SimpleHTTPRequestHandler):
    def do_POST(self) -> None:
        """Answers the batch API of Git LFS."""
        objects = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"]
        for it in objects:
            path = f".git/lfs/objects/{it['oid'][:2]}/{it['oid'][2:4]}/{it['oid']}"
            it["actions"] = {"download": {"href": f"http://{self.headers['Host']}/{path}"}}
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/vnd.git-lfs+json\r\n\r\n")
        self.wfile.write(json.dumps({"objects": objects}).encode())


certificate = sys.argv[1] if len(sys.argv) > 1 else None
handler = Git if certificate else Files
server = http.server.HTTPServer(("127.0.0.1", 0), handler)
if certificate:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate + ".key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
