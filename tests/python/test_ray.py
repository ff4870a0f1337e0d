"""lockstep.ray, on a cluster of two local nodes with different instruction sets.

It is skipped without Ray. Ray looks for its own address by way of outside ones, so it also needs a network namespace:
unshare -rn sh -c 'ip link set lo up && pytest tests/python/test_ray.py'
"""

import json
import os
import signal
import socket
import urllib.error
import urllib.request

import lockstep
import numpy as np
import pytest
from program import TINY
from serving import HELLO

ray = pytest.importorskip("ray")
if any(name != "lo" for _, name in socket.if_nameindex() if name[:-1] not in ("sit", "tunl", "ip6tnl")):
    pytest.skip("there is a network beyond loopback", allow_module_level=True)
CPUS = [name for name in lockstep.devices() if name.startswith("cpu:")]


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("RAY_USAGE_STATS_ENABLED", "0")
        node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        cluster = Cluster()
        for device, more in ((CPUS[0], {"include_dashboard": False}), (CPUS[-1], {})):
            environment.setenv("NODE_DEVICE", device)
            cluster.add_node(**node, **more)
        ray.init(cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
        yield
        ray.shutdown()
        cluster.shutdown()


def test_a_stage_reads_rows_apart_and_adds_the_columns_asked_for(random_file):
    import pyarrow as pa
    from lockstep.ray import _Stage

    def run(column, rows):
        options = {"max_tokens": 2, "top_logprobs": 2, "prompt_logprobs": True}
        return _Stage(lambda: lockstep.Model(random_file), "chat", column, options)(pa.table({column: rows}))

    given = run("chat", [HELLO, [{**HELLO[0], "name": "a"}]]).drop_columns("chat").to_pylist()[0]
    assert run("chat", [json.dumps(HELLO)]).drop_columns("chat").to_pylist() == [given]
    assert len(given["top_logprobs"][0]) == 2 and given["prompt_logprobs"]
    with pytest.raises(ValueError, match="column 'text'"):
        run("text", [HELLO])


def test_scores_survive_a_killed_worker_byte_for_byte(cluster, tmp_path):
    def open_model():
        class Doomed(lockstep.Model):
            """The first worker to reach its third batch is killed, with that scored but not delivered."""

            batches = 0

            def score(self, texts, **options):
                scores = super().score(texts, **options)
                self.batches += 1
                if self.batches == 3 and not (tmp_path / "killed").exists():
                    (tmp_path / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                with (tmp_path / "devices").open("a") as log:
                    print(self.device, file=log)
                return scores

        return Doomed(TINY, os.environ["NODE_DEVICE"], threads=1)

    prompts = [f"{i} × {i % 7}" for i in range(2000)]
    rows = ray.data.from_items([{"id": i, "prompt": p} for i, p in enumerate(prompts)], override_num_blocks=20)
    pool = ray.data.ActorPoolStrategy(size=2)
    scored = lockstep.ray.stage(rows, open_model, "score", batch_size=100, compute=pool, num_cpus=1).take_all()
    got = [np.array(row["logprobs"], "f4").tobytes() for row in sorted(scored, key=lambda row: row["id"])]
    assert got == [scores.tobytes() for scores in lockstep.Model(TINY, "cpu").score(prompts)]
    devices = (tmp_path / "devices").read_text().split()
    print({device: devices.count(device) for device in set(devices)})
    assert (tmp_path / "killed").exists() and set(devices) == {CPUS[0], CPUS[-1]}


def test_replies_as_columns(cluster, random_file):
    options = {"max_tokens": 5, "temperature": 1, "logprobs": True}
    rows = ray.data.from_items([{"messages": HELLO, "seed": i} for i in range(3)])
    found = lockstep.ray.stage(rows, str(random_file), "chat", column="messages", options=options).take_all()
    want = lockstep.Model(random_file).chat_batch([HELLO] * 3, each=[{"seed": i} for i in range(3)], **options)
    assert [(row["text"], list(row["logprobs"])) for row in sorted(found, key=lambda row: row["seed"])] == [
        (reply.text, reply.logprobs) for reply in want
    ]


def test_serve(cluster, random_file):
    from ray import serve

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    handle, model = serve.run(lockstep.ray.deployment(str(random_file))), lockstep.Model(random_file)

    def post(**body):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(direct.open(f"http://127.0.0.1:{port}/", json.dumps(body).encode()))

    calls = [handle.generate.remote(prompt, max_tokens=5) for prompt in "abc"]
    assert [call.result() for call in calls] == model.generate_batch(list("abc"), max_tokens=5)
    assert handle.score.remote(["abc"]).result()[0].tobytes() == model.score(["abc"])[0].tobytes()
    assert post(messages=HELLO, max_tokens=5)["tokens"] == model.chat_batch([HELLO], max_tokens=5)[0].tokens
    with pytest.raises(urllib.error.HTTPError, match="400"):
        post(prompt="a", temp=1)
    serve.shutdown()
