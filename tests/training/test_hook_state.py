"""Saving, loading and copying the hook's state."""

import copy
import io
import math
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import on_every_rank, on_two_ranks
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from trainers import (
    DEFAULTS,
    SIZES,
    Dictated,
    Trainer,
    assert_same_bits,
)

from rle.distributed import SparseGradientState, sparse_gradient_hook

GOLDEN = Path(__file__).parents[1] / "golden"


def pickled(obj):
    return pickle.loads(pickle.dumps(obj))


@pytest.mark.parametrize("stop", [2, 4])
@on_every_rank
def test_resuming_continues_to_the_bit(rank, stop):
    weights = [torch.zeros(30, 40).T, torch.zeros(2000), torch.zeros(1200, dtype=torch.bfloat16)]
    whole, resumed = (Trainer(rank, 0.02, weights, warmup_steps=2) for _ in range(2))
    for step in range(stop):
        whole.step(whole.random(step, rank.index))
    saved = whole.state.state_dict()
    expected = [whole.step(whole.random(step, rank.index)) for step in range(stop, 7)]

    file = io.BytesIO()
    torch.save(saved, file)  # Later steps must not have changed it.
    file.seek(0)
    resumed.state.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
    assert resumed.state.bytes_sent == saved["bytes_sent"] > 0
    found = [resumed.step(resumed.random(step, rank.index)) for step in range(stop, 7)]
    assert_same_bits(found, expected)
    assert_same_bits(resumed.residuals(), whole.residuals())


def version_1_state():
    """Frozen: checkpoints hold this."""
    residuals = {"weights.0": torch.tensor([[0.0, 1, 2], [3, 9, 5]]), "weights.1": torch.ones(2)}
    return {"version": 1, "steps": 5, "bytes_sent": 640, "residuals": residuals}


def assert_holds(state, progress):
    found = state.state_dict()
    for key in "steps", "bytes_sent", "residuals":
        assert_close(found[key], progress[key], rtol=0, atol=0, check_device=False)


def small_trainer(rank, **options):
    trainer = Trainer(rank, 0.1, [torch.zeros(3, 2).T, torch.zeros(2)], **options)
    trainer.state.load_state_dict(version_1_state())
    return trainer, [torch.zeros_like(weight) for weight in trainer.module.weights]


@on_every_rank
def test_state_of_version_1(rank):
    trainer, zeros = small_trainer(rank, warmup_steps=5)
    assert_holds(trainer.state, version_1_state())
    found = trainer.step(zeros)
    assert [gradient.tolist() for gradient in found] == [[[0, 0, 0], [0, 9, 0]], [1, 0]]


def golden_weights():
    return [torch.zeros(4, 2).T, torch.zeros(4, dtype=torch.bfloat16)]


def golden_progress(index):
    first = (torch.arange(8.0).view(2, 4) + 10 * index) * (torch.arange(8).view(2, 4) < 6)
    second = torch.tensor([1.0, 0, 2, 3]) * (index + 1)
    return {"steps": 1, "bytes_sent": 40, "residuals": {"weights.0": first, "weights.1": second}}


@on_two_ranks
@pytest.mark.parametrize("version", [1, 2])
@on_every_rank
def test_golden_states(rank, version):
    trainer = Trainer(rank, 0.25, golden_weights(), **DEFAULTS)
    saved = torch.load(GOLDEN / f"hook_rank{rank.index}.v{version}.pt", weights_only=True)
    assert saved["version"] == version
    trainer.state.load_state_dict(saved)
    assert_holds(trainer.state, golden_progress(rank.index))
    found = trainer.step([torch.zeros_like(weight) for weight in trainer.module.weights])
    assert [each.tolist() for each in found] == [[[0, 0, 0, 0], [9, 10, 0, 0]], [0, 0, 0, 4.5]]


def test_a_golden_pickle_opens_without_a_process_group():
    hook, state = torch.load(GOLDEN / "hook_pickle.v1.pt", weights_only=False)
    assert hook is sparse_gradient_hook
    assert (state.density, state.warmup_steps, state.dense_fallback) == (0.25, 0, True)
    assert_holds(state, golden_progress(1))


@on_two_ranks
@pytest.mark.parametrize("way", ["stateful", "dict", "async"])
@on_every_rank
def test_distributed_checkpoint_gives_each_rank_its_own(rank, way, tmp_path):
    import torch.distributed.checkpoint as dcp  # Slow to import.

    # Each rank is rank 0 of its own group in the last case.
    alone = [dist.new_group([index]) for index in range(rank.world_size)][rank.index]
    ddp = {"process_group": alone} if way == "async" else {}
    whole, resumed = (Trainer(rank, 0.02, ddp=ddp) for _ in range(2))
    for step in range(2):
        whole.step(whole.random(step, rank.index))
    whole.state.bytes_sent += rank.index
    if way == "async":
        dcp.async_save({"hook": whole.state}, checkpoint_id=tmp_path).result()
    else:
        saved = whole.state if way == "stateful" else whole.state.state_dict()
        dcp.save({"hook": saved}, checkpoint_id=tmp_path)
    loaded = {"hook": resumed.state.state_dict() if way == "dict" else resumed.state}
    dcp.load(loaded, checkpoint_id=tmp_path)
    if way == "dict":
        resumed.state.load_state_dict(loaded["hook"])
    assert_holds(resumed.state, whole.state.state_dict())
    gradients = whole.random(2, rank.index)
    assert_same_bits(resumed.step(gradients), whole.step(gradients))


@on_two_ranks
@on_every_rank
def test_an_async_save_offloads_each_residual_once(rank):
    from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

    trainer, _ = small_trainer(rank)
    # Shared memory shows that the stager copied a tensor itself, which is what offloads it.
    stager = DefaultStager(StagingOptions(False, True, False, False))
    staged = stager.stage({"hook": trainer.state.state_dict()})["hook"]
    assert list(staged) == list(pickled(staged)) == ["version", "world_size", f"rank{rank.index}"]
    residuals = staged[f"rank{rank.index}"]["residuals"]
    assert_same_bits(residuals, version_1_state()["residuals"])
    assert all(residual.is_shared() for residual in residuals.values())
    stager.close()


def test_a_lone_process_keeps_to_the_keys_of_version_1(tmp_path, monkeypatch):
    import torch.distributed.checkpoint as dcp

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        state = SparseGradientState(DistributedDataParallel(Dictated(golden_weights())))
        assert list(state.state_dict()) == list(version_1_state())
        assert state.state_dict()["version"] == 3
        dcp.save({"hook": torch.load(GOLDEN / "hook_rank0.v1.pt")}, checkpoint_id=tmp_path)
        dcp.load({"hook": state}, checkpoint_id=tmp_path)
        assert_close(state.state_dict(), {"version": 1, **golden_progress(0)})
    finally:
        dist.destroy_process_group()


@on_two_ranks
@on_every_rank
def test_distributed_checkpoint_of_version_1(rank, tmp_path):
    import torch.distributed.checkpoint as dcp

    state, key = Trainer(rank, 0.25, golden_weights()).state, f"hook{rank.index}"
    dcp.save({key: torch.load(GOLDEN / f"hook_rank{rank.index}.v1.pt")}, checkpoint_id=tmp_path)
    partial = dcp.DefaultLoadPlanner(allow_partial_load=True)
    with pytest.raises(ValueError, match="must be a whole state_dict"):
        dcp.load({key: state}, checkpoint_id=tmp_path, planner=partial)
    old = {"version": 1, "steps": 0, "bytes_sent": 0, "residuals": state.state_dict()["residuals"]}
    dcp.load({key: old}, checkpoint_id=tmp_path)
    state.load_state_dict(old)
    assert_holds(state, golden_progress(rank.index))


@on_two_ranks
@on_every_rank
def test_distributed_checkpoint_of_an_unpickled_state_dict(rank, tmp_path):
    import torch.distributed.checkpoint as dcp

    whole, resumed = (Trainer(rank, 0.02) for _ in range(2))
    whole.step(whole.random(0, rank.index))
    dcp.save(pickled(whole.state.state_dict()), checkpoint_id=tmp_path)
    dcp.load(saved := resumed.state.state_dict(), checkpoint_id=tmp_path)
    resumed.state.load_state_dict(saved)
    assert_holds(resumed.state, whole.state.state_dict())

    # The entries at its top are shared, so one rank's owner wins and the other rank notices.
    dcp.load(saved := pickled(saved), checkpoint_id=tmp_path)
    refused = torch.tensor(0)
    try:
        resumed.state.load_state_dict(saved)
    except ValueError as error:
        refused += "has mixed in those of others" in str(error)
    dist.all_reduce(refused)
    assert refused == 1


@on_two_ranks
@on_every_rank
def test_a_state_dict_is_read_and_edited_as_in_version_1(rank):
    trainer, _ = small_trainer(rank)
    saved = trainer.state.state_dict()
    assert list(saved) == ["version", "world_size", f"rank{rank.index}"]
    assert copy.copy(saved)["steps"] == copy.deepcopy(saved)["steps"] == saved.copy()["steps"] == 5
    assert (saved.get("steps"), saved.get("other", 7)) == (5, 7)
    assert ("residuals" in saved, "other" in saved) == (True, False)
    stored = pickled(saved)
    assert stored["residuals"] is stored[f"rank{rank.index}"]["residuals"]
    saved["residuals"] = {name: 2 * residual for name, residual in saved["residuals"].items()}
    trainer.state.load_state_dict(saved)
    assert trainer.residuals()[1].tolist() == [2, 2]


@on_two_ranks
@on_every_rank
def test_loading_the_state_of_another_rank_warns(rank):
    trainer = Trainer(rank, 0.25, golden_weights())
    own, other = (torch.load(GOLDEN / f"hook_rank{i}.v2.pt") for i in (rank.index, 1 - rank.index))
    for saved, index in (other, 1 - rank.index), ({**own, "world_size": 4}, rank.index):
        with pytest.warns(UserWarning, match=f"is loading the hook state of rank{index} of"):
            trainer.state.load_state_dict(saved)
        assert_holds(trainer.state, golden_progress(index))
    trainer.state.load_state_dict({**own, **other})  # As a whole checkpoint has them.
    assert_holds(trainer.state, golden_progress(rank.index))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
@on_every_rank
def test_a_copy_of_the_model_trains_on_alike(rank, duplicate):
    model = DistributedDataParallel(Dictated([torch.zeros(size) for size in SIZES]).to(rank.device))
    scaler = torch.amp.GradScaler(rank.device.type, init_scale=4)
    state = SparseGradientState(model, 0.02, grad_scaler=scaler)
    state._note = "a program's own"
    model.register_comm_hook(state, sparse_gradient_hook)
    torch.manual_seed(rank.index)
    first, second = ([torch.randn(size).to(rank.device) for size in SIZES] for _ in range(2))
    scaler.scale(model(first)).backward()

    twin, twin_state, twin_scaler = duplicate((model, state, scaler))
    assert (twin_state.grad_scaler, twin_state._note) == (twin_scaler, state._note)
    twin.register_comm_hook(twin_state, sparse_gradient_hook)  # Torch's copies run no hook.
    for each, its_scaler in (model, scaler), (twin, twin_scaler):
        each.zero_grad()
        its_scaler.scale(each(second)).backward()
    assert_same_bits([p.grad for p in twin.parameters()], [p.grad for p in model.parameters()])
    assert_holds(twin_state, state.state_dict())

    averaged = torch.optim.swa_utils.AveragedModel(model)
    model.module.weights[0].data += 1
    averaged.update_parameters(model)
    assert_same_bits(list(averaged.parameters()), list(model.parameters()))


@on_two_ranks
@on_every_rank
def test_a_copy_never_changes_its_process_group(rank):
    alone = [dist.new_group([index]) for index in range(rank.world_size)][rank.index]
    model = DistributedDataParallel(Dictated([torch.zeros(2)]))
    state = SparseGradientState(model, 1, process_group=alone)

    def gradient(twin, twin_state):
        twin.register_comm_hook(twin_state, sparse_gradient_hook)
        twin([torch.full((2,), 1.0 + rank.index)]).backward()
        return twin.module.weights[0].grad.tolist()

    assert gradient(*copy.deepcopy((model, state))) == [1 + rank.index] * 2
    with pytest.raises((ValueError, RuntimeError), match="set its process_group"):
        gradient(*pickled(pickled((model, state))))
    twin, twin_state = pickled((model, state))
    twin_state.process_group = alone
    assert gradient(twin, twin_state) == [1 + rank.index] * 2


@on_every_rank
def test_a_dense_step_delivers_loaded_residuals(rank):
    trainer, zeros = small_trainer(rank, warmup_steps=100)
    owed = list(version_1_state()["residuals"].values())
    assert_close(trainer.step(zeros), owed, check_device=False)
    assert_same_bits(trainer.step(zeros), zeros)


@on_every_rank
def test_a_bad_state_changes_nothing(rank):
    trainer, _ = small_trainer(rank)

    def second(residual):
        return {"residuals": {"weights.0": torch.zeros(2, 3), "weights.1": residual}}

    for change, error, message in [
        ({"version": 4}, ValueError, "of version 1 to 3, but its version is 4"),
        ({"version": 2}, ValueError, "lacks 'world_size' or 'rank"),
        ({"steps": -1}, ValueError, "steps must be from 0"),
        ({"bytes_sent": 0.5}, TypeError, "bytes_sent must be an integer"),
        ({"residuals": []}, TypeError, "residuals must be a mapping"),
        ({"residuals": {"other": 0}}, ValueError, r"lack \['weights.0'.*unknown \['other'"),
        (second(torch.zeros(1)), ValueError, r"'weights.1'\] must have shape \(2,\)"),
        (second([0.0, 0.0]), TypeError, "must be a tensor"),
        (second(torch.zeros(2).long()), TypeError, "dtype like torch.float32"),
        (second(torch.tensor([0, math.nan])), ValueError, "must be finite"),
    ]:
        with pytest.raises(error, match=message):
            trainer.state.load_state_dict({**version_1_state(), "steps": 9, **change})
    with pytest.raises(ValueError, match="lacks"):
        trainer.state.load_state_dict({"version": 1})
    with pytest.raises(TypeError, match="saved must be a mapping"):
        trainer.state.load_state_dict(None)
    assert_holds(trainer.state, version_1_state())
