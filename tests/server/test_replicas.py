"""examples/nginx.conf, in front of two instruction sets, of which one dies."""

import http.client
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from program import device_names
from serving import COMPLETIONS, Client, Server, eventually, mixed_requests

MODEL = "shape:tiny-llama:q4_0"
EXAMPLE = Path(__file__).parents[2] / "examples" / "nginx.conf"
BODIES = list(mixed_requests(200))
CLIENTS = 16


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_nginx(folder, *ports, without=None):
    text, replaced = re.subn(r"(?<=127\.0\.0\.1:)808(\d)", lambda found: str(ports[int(found[1])]), EXAMPLE.read_text())
    assert replaced == len(ports)
    text = "".join(line for line in text.splitlines(keepends=True) if not without or without not in line)
    places = "".join(f"{kind}_temp_path {kind}; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(text.replace("http {", "http { " + places))
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-g", "master_process off;"], stderr=log)
    eventually(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
    assert process.poll() is None, (folder / "log").read_text()
    return process


def ask_with_a_retry(client, body):
    """nginx retries a request until it has passed on a part of the reply. After that, only the client can."""
    try:
        return client.choices(**body)
    except http.client.IncompleteRead:
        return client.choices(**body)


def test_a_retried_request_gets_the_reply_that_it_would_have_had(tmp_path):
    best = next(name for name in device_names() if name.startswith("cpu:"))
    if best == "cpu:portable":
        pytest.skip("this processor has only one instruction set")
    with Server(MODEL, "--device", best, "--threads", 1) as alone:
        want = alone.replies(BODIES, 1)
    doomed = Server(MODEL, "--device", "cpu:portable", "--threads", 1)

    def keep_asking(proxy, first):
        """A client's share of the requests, over and over until the replica has died."""
        while True:
            assert [ask_with_a_retry(proxy, body) for body in BODIES[first::CLIENTS]] == want[first::CLIENTS]
            if doomed.process.poll() is not None:
                return

    with (
        doomed.process,
        Server(MODEL, "--device", best, "--threads", 1) as survivor,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        proxy = Client(free_port())
        nginx = start_nginx(tmp_path, proxy.port, doomed.port, survivor.port)
        try:
            clients = [pool.submit(keep_asking, proxy, first) for first in range(CLIENTS)]
            eventually(lambda: doomed.metric("request_seconds_count") >= 3 and doomed.metric("running_replies") >= 2)
            doomed.process.kill()
            for client in clients:
                client.result()
        finally:
            doomed.process.kill()
            nginx.terminate()
            nginx.wait()
    assert "upstream prematurely closed" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("without", [None, "proxy_set_header Host"])
def test_the_proxy_is_no_way_in_for_a_web_page(tmp_path, without):
    with Server(MODEL) as server:
        proxy = Client(free_port())
        nginx = start_nginx(tmp_path, proxy.port, server.port, server.port, without=without)
        try:
            assert proxy.choices(prompt="a", seed=1) == server.choices(prompt="a", seed=1)
            rebound = {"Host": f"page.example:{proxy.port}", "Origin": f"http://page.example:{proxy.port}"}
            for headers in ({"Origin": "https://page.example"}, {"Origin": "http://lockstep"}, rebound):
                proxy.refusal(COMPLETIONS, {"prompt": "a"}, 403, headers=headers)
            if not without:
                proxy.refusal("/metrics", None, 403, headers={"Host": rebound["Host"]})
        finally:
            nginx.terminate()
            nginx.wait()
