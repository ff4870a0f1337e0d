"""`pull`, `list` and `rm`, and the files that huggingface_hub has downloaded."""

import hashlib
import os
import shutil

import pytest
from hub_user import MODEL, SMALL, UPDATED, WEIGHTS, WHOLE, as_json, finish
from mock_hub import REPO

Q4, Q8, SPLIT = "tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf", ["f/F16-00001-of-00002.gguf", "f/F16-00002-of-00002.gguf"]
BORROWED = "in huggingface_hub's cache"


def listed(user):
    """Each line's remark, by its name."""
    return {line.split()[0]: " ".join(line.split()[4:]) for line in user.output("list").splitlines()}


def state_of(folder):
    return {path: (path.lstat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def bytes_fetched(hub):
    return [r.path.rpartition("/")[2] for r in hub.requests if r.method == "GET" and "/blob/" in r.path]


# pull


def test_pull_updates_a_model(hub, user):
    old = hub.head
    assert user.output("pull", REPO) == f"{user.folder / old}\n"
    before = user.output("logits", REPO, "--ids", "1")
    hub.publish(UPDATED)
    user.succeeds("pull", REPO)
    assert user.cached() == UPDATED and user.output("logits", REPO, "--ids", "1") != before
    assert user.output("logits", f"{REPO}@{old}", "--ids", "1") == before
    assert user.output("list") == f"{MODEL:53}  {hub.head[:7]}    1.1 MB\n{MODEL}@{old}  {old[:7]}    1.1 MB\n"


def test_pull_does_not_fetch_weights_that_have_not_changed(hub, user):
    old = hub.head
    user.succeeds("pull", REPO)
    hub.publish(WHOLE | {"README.md": b"new"})
    user.succeeds("pull", REPO)
    assert hub.offsets(WEIGHTS) == [0]
    assert "frees 0.0 MB" in user.output("rm", f"{REPO}@{old}")
    assert user.cached() == WHOLE and not (user.folder / old).exists()


def test_the_old_commit_serves_until_a_pull_is_finished(hub, user):
    user.succeeds("pull", REPO)
    hub.publish(UPDATED)
    user.interrupt("pull", REPO)
    hub.requests.clear()
    user.succeeds()
    assert not hub.requests
    assert listed(user) == {MODEL: "", f"{MODEL}@{hub.head}": "unfinished"}


# rm


def test_rm_removes_only_what_is_named(hub, user):
    files = WHOLE | {name: name.encode() for name in [Q4, Q8, *SPLIT]}
    hub.publish(files)
    tagged = hub.publish(files, "v1")
    names = [MODEL, f"{MODEL}/{Q4}", f"{MODEL}/{Q8}", f"{MODEL}/{SPLIT[0]}", f"{MODEL}/{Q8}@v1"]
    user.succeeds("pull", *names)
    assert sorted(listed(user)) == sorted(names)
    mine = {"notes.txt": b"mine", "my.gguf": b"mine"}
    for name, data in mine.items():
        (user.folder / hub.head / name).write_bytes(data)
    hub.requests.clear()

    left = files | mine
    for name, gone in [(f"{REPO}:q8_0", [Q8]), (REPO, WHOLE), (f"{REPO}/{SPLIT[1]}", SPLIT), (f"{REPO}:Q4_K_M", [Q4])]:
        user.succeeds("rm", name)
        left = {file: data for file, data in left.items() if file not in gone}
        assert user.cached() == left and user.cached(tagged) == {Q8: Q8.encode()}
        assert "is not in the cache, but" in user.fails("rm", name)
    assert list(listed(user)) == names[-1:] and not hub.requests


def test_a_tokenizer_beside_gguf_files_is_a_line_of_its_own(hub, user):
    hub.publish(SMALL | {Q4: b"4", Q8: b"8"})
    user.succeeds("tokenize", REPO, "-p", "a")
    user.succeeds("pull", REPO)
    assert listed(user) == {MODEL: "unfinished", f"{MODEL}/{Q4}": ""}
    user.succeeds("rm", MODEL)
    assert user.cached() == {Q4: b"4"}
    user.succeeds("rm", MODEL)
    assert not listed(user)


def test_rm_of_the_last_model_leaves_nothing(user):
    user.succeeds("pull", REPO)
    assert user.output("rm", MODEL) == f"removed {MODEL}, which frees 1.1 MB\n"
    assert not list(user.folder.parents[1].iterdir())
    assert "no model is downloaded" in user.succeeds("list")
    user.succeeds()


def test_rm_removes_an_unfinished_download(user):
    user.interrupt()
    assert listed(user) == {MODEL: "unfinished"}
    user.succeeds("rm", REPO)
    assert not user.folder.exists()


def test_rm_waits_for_a_download(hub, user):
    first = user.start_and_hang()
    second = user.start("rm", REPO)
    assert "waiting for another process" in second.stderr.readline()
    assert user.cached() == SMALL
    first.kill()
    finish(second, 0)
    first.communicate()
    assert not user.folder.exists()


def test_rm_keeps_files_that_another_revision_has_too(hub, user):
    hub.revisions["v1"] = hub.head
    user.succeeds("pull", REPO, f"{REPO}@v1")
    assert f"name {MODEL}@{hub.head}" in user.fails("rm", f"{REPO}@v1")
    assert user.cached() == WHOLE
    user.succeeds("rm", f"{MODEL}@{hub.head}")
    assert not listed(user)


def test_rm_never_touches_a_users_own_files(hub, user):
    user.succeeds("pull", REPO)
    own = user.home / "models" / "mine"
    own.parent.mkdir()
    (user.folder / hub.head).rename(own)
    (user.folder / hub.head).symlink_to(own)
    before = state_of(own)
    for name in (REPO, "models/mine", own, own / WEIGHTS, "acme", "acme/..", ""):
        user.fails("rm", name)
    assert state_of(own) == before


def test_one_bad_name_does_not_stop_the_rest(user):
    user.fails("pull", "acme/absent", REPO)
    assert user.cached() == WHOLE
    user.fails("rm", "acme/absent", REPO)
    assert not listed(user)


# huggingface_hub's cache


@pytest.fixture
def peer(hub, user):
    """Fills it as hf_hub_download does, or with `tree` as snapshot_download. Nothing in it may change afterward."""
    root, before = user.home / "hf" / "hub", {}

    def fill(names, tree=False):
        folder, files = root / "models--acme--tiny", hub.commits[hub.head]
        for inner in ("blobs", "refs", "trees", f"snapshots/{hub.head}"):
            (folder / inner).mkdir(parents=True)
        (folder / "refs/main").write_text(hub.head)
        for name in names:
            blob = hashlib.sha256(files[name]).hexdigest()
            (folder / "blobs" / blob).write_bytes(files[name])
            (folder / "snapshots" / hub.head / name).symlink_to(f"../../blobs/{blob}")
        if tree:
            listing = {"format_version": 1, "files": {name: {"size": len(data)} for name, data in files.items()}}
            (folder / "trees" / f"{hub.head}.json").write_bytes(as_json(listing))
        before.update(state_of(root))
        return root

    yield fill
    assert not root.exists() or state_of(root) == before


@pytest.mark.parametrize("variable", [None, "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])
def test_a_whole_snapshot_runs_where_it_is(hub, user, peer, variable):
    root = peer(WHOLE, tree=True)
    if variable:
        user.env |= {"HF_HOME": "~/elsewhere", variable: str(root)}
    user.succeeds()
    assert listed(user) == {MODEL: BORROWED}
    assert "hf cache rm" in user.fails("rm", REPO)
    assert not hub.requests and not list(user.home.rglob("lockstep"))


def test_only_what_it_lacks_is_fetched(hub, user, peer):
    peer(WHOLE.keys() - {"generation_config.json"})
    user.succeeds()
    assert bytes_fetched(hub) == ["generation_config.json"] and user.cached() == WHOLE
    assert listed(user) == {MODEL: BORROWED}
    assert "frees 0.0 MB" in user.output("rm", REPO)


@pytest.mark.parametrize(("files", "offsets"), [(WHOLE, []), (UPDATED, [0])])
def test_an_older_commits_weights_serve_if_they_are_the_same(hub, user, peer, files, offsets):
    peer(WHOLE)
    hub.publish(files)
    user.succeeds()
    assert user.cached() == files and hub.offsets(WEIGHTS) == offsets


def test_a_file_that_it_has_dropped_is_fetched(hub, user, peer):
    root = peer(WHOLE)
    user.succeeds()
    assert os.path.islink(user.folder / hub.head / WEIGHTS)
    shutil.rmtree(root)
    user.succeeds()
    assert user.cached() == WHOLE and not root.exists()


@pytest.mark.parametrize("offline", [True, False])
def test_without_the_hub_what_it_has_will_do(hub, user, peer, offline):
    peer(WHOLE)
    user.env["HF_HUB_OFFLINE"], hub.refusal = str(offline), 401
    user.succeeds()
    user.fails("pull", REPO)


def test_its_gguf_file_serves_only_the_names_that_mean_it(hub, user, peer, gguf):
    hub.publish({Q4: gguf, Q8: gguf + b"\0"})
    peer([Q8])
    user.succeeds("info", f"{REPO}:Q8_0")
    assert not hub.requests
    user.succeeds("info", REPO)
    assert user.cached() == {Q4: gguf}
    assert listed(user) == {f"{MODEL}/{Q4}": "", f"{MODEL}/{Q8}": BORROWED}


def test_list_leaves_out_its_models_that_cannot_be_run(hub, user, peer):
    hub.publish(WHOLE | {"config.json": as_json({"model_type": "t5"}), "mmproj.gguf": b"unread"})
    peer(hub.commits[hub.head])
    assert not listed(user)
