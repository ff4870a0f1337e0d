"""A Hugging Face hub on 127.0.0.1 that serves one repository, and misbehaves on request.

Like the real one, it sends small files through a relative redirect and large ones to a second host.
"""

import hashlib
import json
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

REPO = "acme/tiny"


def is_large(name):
    return name.endswith((".safetensors", ".gguf"))


@dataclass
class Fault:
    """What goes wrong with one GET of a file's bytes."""

    status: int | None = None  # answer with this instead
    retry_after: str | None = None  # and with this header
    cut: int | None = None  # close the connection after this many bytes of the body,
    hang: bool = False  # but not before MockHub.release is set
    body: bytes | None = None  # send this in place of the file
    shift: int = 0  # start this far from where Range asks
    ignore_range: bool = False
    omit_length: bool = False


@dataclass
class Request:
    host: str  # "hub" or "cdn"
    method: str
    path: str
    offset: int
    authorization: str | None
    time: float = field(default_factory=time.time)


class MockHub:
    def __init__(self):
        self.commits = {}  # commit -> {name: bytes}
        self.head = None
        self.revisions = {}  # branch or tag -> commit, but for main
        self.expired = None  # an Authorization header that gets 401
        self.tls = None  # for a tunnel
        self.requests = []
        self.faults = {}  # name -> a Fault for each of its next GETs
        self.listing = None  # replaces the description of the repository
        self.refusal = None  # a status for every request
        self.location = None  # replaces the target of every redirect
        self.redirects = True  # False serves everything in place, as mirrors do
        self.after_listing = lambda: None
        self.hanging = threading.Event()
        self.release = threading.Event()
        self.servers = {host: self._serve(host) for host in ("hub", "cdn")}

    def _serve(self, host):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.host = self, host
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return server

    def url(self, host="hub"):
        return f"http://127.0.0.1:{self.servers[host].server_port}"

    def close(self):
        self.release.set()
        for server in self.servers.values():
            server.shutdown()
            server.server_close()

    def publish(self, files, revision="main"):
        commit = f"{len(self.commits) + 1:040x}"[::-1]
        self.commits[commit] = files
        if revision == "main":
            self.head = commit
        else:
            self.revisions[revision] = commit
        return commit

    def stand_in(self, certificate, key):
        """Returns the settings with which a client meets this server under any HTTPS name, and no other host."""
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        self.redirects = False
        return {"https_proxy": self.url(), "no_proxy": "127.0.0.1", "CURL_CA_BUNDLE": str(certificate)}

    def offsets(self, name):
        """Where each GET of a large file began."""
        return [r.offset for r in self.requests if (r.host, r.method) == ("cdn", "GET") and r.path.endswith(name)]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except (ConnectionError, ssl.SSLError):
            self.close_connection = True  # the client may give up, or be killed

    def do_GET(self):
        hub, path = self.server.hub, unquote(self.path)
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        hub.requests.append(Request(self.server.host, self.command, path, offset, self.headers["Authorization"]))
        if hub.refusal:
            self.reply(hub.refusal, b"refused")
        elif hub.expired and self.headers["Authorization"] == hub.expired:
            self.reply(401, b"expired")
        elif self.path.rpartition("/")[0] == f"/api/models/{REPO}/revision":
            self.send_listing(unquote(self.path.rpartition("/")[2]))
        elif path.startswith(f"/{REPO}/"):
            route, commit, name = path.removeprefix(f"/{REPO}/").split("/", 2)
            if route == "resolve" and hub.redirects:
                self.redirect(commit, name)
            else:
                self.send_file(hub.commits[commit][name], name, offset)
        else:
            self.reply(404, b"not found")

    do_HEAD = do_GET

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.hub.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            Handler(tunnel, self.client_address, self.server)
        self.close_connection = True

    def send_listing(self, revision):
        hub = self.server.hub
        commit = (hub.revisions | {"main": hub.head}).get(revision, revision)
        if commit not in hub.commits:
            self.reply(404, b"no such revision")
            return
        listing = {"sha": commit, "siblings": [{"rfilename": name} for name in hub.commits[commit]]}
        hub.after_listing()
        self.reply(200, hub.listing or json.dumps(listing).encode())

    def reply(self, status, body, headers=None, fault=None):
        fault = fault or Fault()
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        if not fault.omit_length:
            self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: fault.cut])
        if fault.hang:
            self.server.hub.hanging.set()
            self.server.hub.release.wait()
        self.close_connection = fault.cut is not None or fault.omit_length

    def redirect(self, commit, name):
        hub = self.server.hub
        data, target = hub.commits[commit][name], quote(f"/{REPO}/blob/{commit}/{name}")
        headers = {"X-Linked-Etag": tag(name, data), "Location": hub.location or target}
        if is_large(name):
            headers |= {"X-Linked-Size": len(data), "Location": hub.location or hub.url("cdn") + target}
        self.reply(302 if is_large(name) else 307, b"moved", headers)

    def send_file(self, data, name, offset):
        pending = self.server.hub.faults.get(name) if self.command == "GET" else None
        fault = pending.pop(0) if pending else Fault()
        # The real CDN's tag has the form of a SHA-256, but is another hash.
        headers = {"ETag": tag(name, data) if self.server.host == "hub" else f'"{"c" * 64}"'}
        data = fault.body or data
        if fault.status:
            self.reply(fault.status, b"trouble", {"Retry-After": fault.retry_after} if fault.retry_after else {})
        elif offset and not fault.ignore_range:
            start = offset + fault.shift
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
            self.reply(206, data[start:], headers, fault)
        else:
            self.reply(200, data, headers, fault)


def tag(name, data):
    return f'"{(hashlib.sha256 if is_large(name) else hashlib.sha1)(data).hexdigest()}"'
