"""Steps in files: written, restored, damaged, pruned and described."""

import contextlib
import itertools
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from syncing import (
    BUCKET,
    Sharded,
    assert_holds,
    chunk_of,
    in_version_1,
    lockstep,
    stages,
    state_at,
    weights,
)

import rle
from rle.sync import Folder, Mirror, Receiver, Sender


class Run:
    """A trainer whose weights at each step are `state_at(step)`."""

    def __init__(self, path, ranks=2, step=0, device="cpu"):
        self.state, self.folder = state_at(step, device), Folder(path)
        self.senders = lockstep(stages(self.state, ranks), bucket_bytes=BUCKET, step=step)

    def keyframe(self):
        for sender in self.senders:
            self.folder.write(sender.keyframe())

    def messages(self, step, like=None):
        for name, x in state_at(like or step).items():
            self.state[name].copy_(x)
        return [sender.step(step) for sender in self.senders]

    def steps(self, *steps):
        for step in steps:
            for messages in self.messages(step):
                self.folder.write(messages)


@pytest.fixture
def run(tmp_path):
    run = Run(tmp_path)
    run.keyframe()
    run.steps(1, 2, 3)
    return run


def file_of(path, text):
    (found,) = (file for file in path.iterdir() if re.search(text, file.name))
    return found


def restored(folder, step=None):
    folder.update_(mirror := Mirror(), step)
    return mirror.state_dict()


def test_any_step_from_any_other(tmp_path, device):
    run = Run(tmp_path / "new" / "folder", device=device)
    assert run.folder.steps() == []
    run.keyframe()
    run.steps(1, 2)
    run.keyframe()
    run.steps(5)
    assert run.folder.steps() == [0, 1, 2, 5]
    receiver = Receiver(worker := Sharded(weights(device, 1), chunk_of(1, 2, 1)))
    for step in itertools.chain(*itertools.permutations([0, 1, 2, 5], 2)):
        assert run.folder.update_(receiver, step) == receiver.step == step
        worker.assert_holds(state_at(step))
    assert run.folder.update_(receiver) == 5
    with pytest.raises(FileNotFoundError, match="holds no step 3"):
        run.folder.update_(receiver, 3)


@pytest.mark.parametrize("step", [2, 3])
def test_spoilt_weights_are_restored_from_a_keyframe(run, tmp_path, step):
    run.folder.update_(receiver := Receiver(worker := weights()), 2)
    if step == 3:  # What is staged over the old weights must not stand in the way.
        for path in sorted(tmp_path.glob("*step-00000003*")):
            for message in rle.sync._files.messages_in(path):
                receiver.stage(message)
    worker["c"].data.zero_()
    assert run.folder.update_(receiver, step) == step
    assert_holds(worker, state_at(step))


@pytest.mark.parametrize(("held", "claim"), [(0, None), (0, 0), (1, 1), (2, 2)])
def test_a_folder_without_a_keyframe(tmp_path, held, claim):
    (run := Run(tmp_path)).steps(1, 2)
    assert run.folder.steps() == []
    worker = Sharded(state_at(held), chunk_of(0, 2, 1))
    assert run.folder.update_(Receiver(worker, step=claim)) == 2
    worker.assert_holds(state_at(2))
    with pytest.raises(ValueError, match="is not what the Sender began with"):
        run.folder.update_(Receiver(weights(seed=1), step=claim))
    with pytest.raises(ValueError, match="keyframe"):
        restored(run.folder)


def test_a_step_counts_once_every_rank_has_written_it(run):
    first, second = run.messages(4)
    run.folder.write(first)
    receiver = Receiver(worker := weights())
    assert run.folder.update_(receiver) == 3
    with pytest.raises(FileNotFoundError, match=r"step-00000004\.rank-1-of-2\.rle is missing"):
        run.folder.update_(receiver, 4)
    run.folder.write(second)
    assert run.folder.update_(receiver) == 4
    assert_holds(worker, state_at(4))


def test_steps_that_were_never_written_come_with_the_next(run):
    first, _ = run.messages(4)
    run.folder.write(first)
    run.messages(5)
    run.steps(6)
    assert run.folder.steps() == [0, 1, 2, 3, 6]
    assert_holds(restored(run.folder), state_at(6))


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("checkpoint", [2, 3])
def test_a_resumed_trainer_replaces_the_later_steps(run, tmp_path, ranks, checkpoint):
    run.folder.write(run.messages(4)[0])  # The trainer died before its second rank wrote this.
    receiver = Receiver(worker := weights())
    assert run.folder.update_(receiver) == 3
    resumed = Run(tmp_path, ranks, checkpoint)
    for messages in resumed.messages(checkpoint + 1, like=9):
        resumed.folder.write(messages)
    assert run.folder.steps() == list(range(checkpoint + 2))
    assert run.folder.update_(receiver) == checkpoint + 1
    assert_holds(worker, state_at(9))
    run.folder.prune(checkpoint + 1)
    assert_holds(restored(run.folder), state_at(9))


def test_a_trainer_that_resumed_from_other_weights_needs_a_keyframe(run, tmp_path):
    sender = Sender(weights(seed=5), step=3)
    run.folder.write(sender.step())
    assert run.folder.steps() == [0, 1, 2, 3]
    with pytest.raises(FileNotFoundError, match=r"keyframe-00000003\.rank-0-of-1\.rle is missing"):
        restored(run.folder)
    run.folder.write(sender.keyframe())
    assert_holds(restored(run.folder), weights(seed=5))


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


HARMS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: os.truncate(path, 0),
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 8),
    "half": lambda path: os.truncate(path, path.read_bytes().rindex(b"\x89RLM")),
    "head": lambda path: flip(path, 60),
    "blob": lambda path: flip(path, -20),
    "another's": lambda path: shutil.copy(file_of(path.parent, "step-0*1.rank-1"), path),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("which", ["keyframe-0*.rank-1", "step-0*2.rank-1"])
def test_a_damaged_or_missing_file_is_named(run, tmp_path, which, harm):
    run.folder.update_(live := Receiver(worker := weights()), 1)
    HARMS[harm](path := file_of(tmp_path, which))
    with pytest.raises(ValueError, match=re.escape(path.name)):
        run.folder.update_(Receiver(untouched := weights(seed=1)))
    assert_holds(untouched, weights(seed=1))
    if harm != "blob":
        assert run.folder.steps() == ([] if "keyframe" in which else [0, 1])
    if "step" in which:
        with pytest.raises(ValueError, match=re.escape(path.name)):
            run.folder.update_(live)
        assert live.step == 1
        assert_holds(worker, state_at(1))
        run.keyframe()
    assert run.folder.update_(live) == 3
    assert_holds(worker, state_at(3))


def test_a_writer_that_is_killed_at_any_point_leaves_its_last_whole_step(
    run, tmp_path, tmp_path_factory
):
    """A copy of the folder at each call of the writer is what a kill there would leave."""
    source, copies, listings = tmp_path, tmp_path_factory.mktemp("copies"), {}

    def keep(frame, event, _):
        if not (frame.f_back and frame.f_back.f_code.co_filename.endswith("sync/_folder.py")):
            return
        listing = tuple(sorted((x.name, x.stat().st_size) for x in source.iterdir()))
        if listing not in listings:
            listings[listing] = shutil.copytree(source, copies / str(len(listings)))

    writes = [*run.messages(4), *(sender.keyframe() for sender in run.senders)]
    sys.setprofile(keep)
    try:
        for messages in writes:
            run.folder.write(messages)
        run.folder.prune(4)
    finally:
        sys.setprofile(None)
    newest = []
    for path in listings.values():
        newest.append(Folder(path).update_(Mirror()))
        for step in Folder(path).steps():
            assert_holds(restored(Folder(path), step), state_at(step))
    assert len(listings) > 15
    assert newest == sorted(newest)
    assert set(newest) == {3, 4}


KILLED = """
import os, signal, sys, torch, rle
trainer = {"a": torch.zeros(10**4), "b": torch.zeros(10**4)}
sender, folder = rle.sync.Sender(trainer, bucket_bytes=4 * 10**4), rle.sync.Folder(sys.argv[1])
folder.write(sender.keyframe())
trainer["a"].normal_()
def dying(messages):
    yield next(messages)
    os.kill(os.getpid(), signal.SIGKILL)
folder.write(dying(sender.step()))
"""


def test_a_real_kill(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=False).returncode == -9
    folder = Folder(tmp_path)
    assert (len(os.listdir(tmp_path)), folder.steps()) == (2, [0])
    assert not restored(folder)["a"].any()
    folder.write(Sender(weights(), step=1).keyframe())
    folder.prune(1)
    assert len(os.listdir(tmp_path)) == 1


def test_what_is_no_whole_step_is_not_written(run, tmp_path):
    before, messages = sorted(os.listdir(tmp_path)), list(run.messages(4)[1])
    assert len(messages) > 2
    damaged = messages[-1].clone()
    damaged[-9] ^= 1
    for given, text in (
        (messages[:-1], "must be whole steps"),
        (messages[1:], "must be whole steps"),
        (messages[::2], "cannot follow"),
        ([*messages[:-1], damaged], "damaged"),
        ([], "is empty"),
        (map(in_version_1, messages), "version 1"),
    ):
        with pytest.raises(ValueError, match=text):
            run.folder.write(given)
        assert sorted(os.listdir(tmp_path)) == before


def test_a_failed_write_is_mended_by_a_keyframe(run):
    first, second = run.messages(4)
    run.folder.write(first)
    with contextlib.suppress(ValueError):
        run.folder.write(itertools.islice(second, 1))
    run.steps(5)
    with pytest.raises(FileNotFoundError, match=r"step-00000004\.rank-1"):
        restored(run.folder)
    run.folder.write(run.senders[1].keyframe())
    assert_holds(restored(run.folder), state_at(5))


@pytest.mark.parametrize(
    ("before", "left"), [(0, 0), (2, 0), (3, 3), (4, 3), (5, 5), (6, 5), (99, 5)]
)
def test_prune(run, tmp_path, before, left):
    for steps in (4, 5), (6,):
        run.keyframe()
        run.steps(*steps)
    (tmp_path / "notes.txt").write_text("not rle's")
    run.folder.prune(before)
    assert run.folder.steps() == list(range(left, 7))
    assert (tmp_path / "notes.txt").exists()
    assert min(int(re.search(r"-(\d+)\.rank", x.name)[1]) for x in tmp_path.glob("*.rle")) == left
    run.steps(7)
    assert_holds(restored(run.folder), state_at(7))


def test_keys_are_no_paths(tmp_path):
    trainer = {"../../x": torch.ones(1), "/tmp/y": torch.ones(2), "a\0b": torch.ones(3)}
    (folder := Folder(tmp_path / "inner")).write(Sender(trainer).keyframe())
    assert len(list(tmp_path.rglob("*"))) == 2
    assert_holds(restored(folder), trainer)


@pytest.fixture
def inspect(monkeypatch, capsys):
    def call(path):
        monkeypatch.setattr(sys, "argv", ["rle", "inspect", str(path)])
        try:
            runpy.run_module("rle", run_name="__main__")
        except SystemExit as stop:
            return f"exit {stop.code}: {capsys.readouterr().err}"
        return capsys.readouterr().out

    return call


def test_inspect_a_folder_and_a_message(run, tmp_path, inspect):
    assert "folder of 8 files, which restores 4 steps" in inspect(tmp_path)
    text = inspect(path := file_of(tmp_path, "step-0*2.rank-0"))
    assert "message 1 of 2 of step 2 from rank 0" in text
    assert "'a': 8 changed" in text
    flip(path, -20)
    assert re.match(f"exit 1: {re.escape(str(path))}: message is damaged", inspect(path))
    assert f"{path}: message is damaged" in inspect(tmp_path)


def test_inspect_blobs_and_deltas(tmp_path, inspect):
    path, x = tmp_path / "file", torch.zeros(50, 3)
    rle.compress(x).numpy().tofile(path)
    assert re.match(r"tensor of float32 \[50, 3\], 0 values stored as sparse", inspect(path))
    flip(path, -9)
    assert "blob is damaged" in inspect(path)
    rle.compress(rle.encode(x, dim=0)).numpy().tofile(path)
    assert "slices along dim 0" in inspect(path)
    delta = rle.diff_state_dict(state_at(1) | {"n": [x]}, state_at(0) | {"n": [x + 1]})
    for save in torch.save, safetensors.torch.save_file:
        save(delta, path)
        text = inspect(path)
        assert "'a': delta of float32 [5, 8], 8 values" in text
        assert "'n': bundle of 1 arrays" in text
    torch.save({"w": x}, path)
    assert "at key 'w': a blob is a 1-D uint8 tensor" in inspect(path)
    for data in b"", b"some text", b"PK, but no archive":
        path.write_bytes(data)
        assert inspect(path).startswith(f"exit 1: {path}")
    assert (
        inspect(tmp_path / "absent")
        == f"exit 1: [Errno 2] No such file or directory: '{tmp_path}/absent'\n"
    )
