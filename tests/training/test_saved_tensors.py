import contextlib
import gc
import weakref

import pytest
import torch
from saving import Save, attempts, bits, compare_gradients, memory_of, mlp, mostly_zero, save
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import rle
from rle._blobs._saved_memory import Memory


@pytest.fixture(autouse=True)
def _reproducible():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_convolutional_network_gets_the_same_gradients(device, inplace, order):
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace)),
        *(nn.Conv2d(8, 8, 3), nn.ReLU(inplace), nn.MaxPool2d(2), nn.Dropout()),
        *(nn.Flatten(), nn.Linear(8 * 14 * 14, 4)),
    ).to(device, memory_format=order)
    batch = torch.randn(4, 3, 32, 32).to(device, memory_format=order)
    stats = compare_gradients(model, lambda twin: twin(batch).square().sum())
    assert stats.stored_bytes < 0.85 * stats.original_bytes


class FloatDropout(nn.Dropout):
    """Saves its mask as floats on every device. Torch's own saves bools on CUDA."""

    def forward(self, x):
        return x * super().forward(torch.ones_like(x))


@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 0.75), (torch.bfloat16, 0.62)])
def test_level_1_shrinks_activations_without_zeros(device, dtype, share):
    model = nn.Sequential(mlp(nn.GELU), FloatDropout(0.1)).to(device, dtype)
    batch = torch.randn(128, 32).to(device, dtype)
    stats = [compare_gradients(model, lambda twin: twin(batch).sum(), level) for level in (0, 1)]
    assert stats[1].stored_bytes < share * stats[1].original_bytes < stats[0].stored_bytes


def test_a_wrong_level_is_refused_before_the_forward_pass():
    with pytest.raises(ValueError, match="level must be 0 or 1"):
        rle.compress_saved_tensors(level=2).__enter__()


def test_under_autocast(device):
    batch = torch.randn(64, 32, device=device)

    def run(twin):
        with torch.autocast(device.type, torch.bfloat16):
            return twin(batch).sum()

    stats = compare_gradients(mlp().to(device), run)
    assert stats.stored_bytes < stats.original_bytes


def test_a_buffer_that_its_operator_fills():
    # rrelu's noise is an input, which autograd saves, and the kernel writes.
    model, batch = mlp(nn.RReLU), torch.randn(64, 32)
    compare_gradients(model, lambda twin: twin(batch).sum())

    def run(twin):
        hidden = twin[0](batch)
        return torch.ops.aten.rrelu_with_noise(hidden, torch.zeros(64, 256), training=True).sum()

    compare_gradients(model[:1], run)


def test_second_derivatives():
    batch = torch.randn(64, 32, requires_grad=True)

    def run(twin):
        (slope,) = torch.autograd.grad(twin(batch).square().sum(), batch, create_graph=True)
        return slope.square().sum()

    stats = compare_gradients(mlp(), run)
    assert stats.stored_bytes < stats.original_bytes


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_beside_activation_checkpointing(reentrant, nested):
    model = nn.Sequential(mlp(), nn.Sequential(nn.Linear(256, 32), nn.Dropout(), mlp()))
    batch = torch.randn(64, 32)

    def run(twin):
        def part(hidden):
            with rle.compress_saved_tensors() if nested else contextlib.nullcontext():
                return twin[1](hidden)

        return checkpoint(part, twin[0](batch), use_reentrant=reentrant).square().sum()

    stats = compare_gradients(model, run)
    assert stats.stored_bytes < 0.8 * stats.original_bytes


VIEWS = {
    "whole": lambda x: x,
    "permuted": lambda x: x.permute(2, 0, 1),
    "offset": lambda x: x.flatten()[3:],
    "band": lambda x: x[:, 1:, 5:45],
    "stepped and transposed": lambda x: x[:, :, 1::3].transpose(0, 2),
    "expanded": lambda x: x[:, None].expand(-1, 3, -1, -1),
    "expanded band": lambda x: x[:, None, :, :50].expand(-1, 3, -1, -1),
    "windows": lambda x: x.unfold(2, 8, 2),
    "windows of a band": lambda x: x[:, :, :10].unfold(2, 4, 2),
    "sizes of one": lambda x: x.as_strided((1, 9000, 1), (77, 1, 5)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_strides_and_alignment_come_back_every_time(device, view):
    base = mostly_zero(8, 40, 100, device=device)
    tensor, memory = VIEWS[view](base), memory_of(base)
    layout, expected = (tensor.shape, tensor.stride(), tensor.storage_offset() % 64), bits(tensor)
    result, stats = save(tensor)
    assert stats.original_bytes <= min(base.nbytes, tensor.nbytes)
    del base, tensor
    assert memory.expired()
    for _ in range(2):
        (found,) = result.grad_fn.saved_tensors
        assert (found.shape, found.stride(), found.storage_offset()) == layout
        assert torch.equal(bits(found), expected)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int64, torch.bfloat16, torch.float64, torch.complex64], ids=str
)
def test_dtypes(dtype):
    tensor = mostly_zero(20_000, dtype=dtype)
    result, stats = save(tensor.clone())
    assert stats.stored_bytes < stats.original_bytes / 2
    assert result.grad_fn.saved_tensors[0].dtype == dtype
    assert torch.equal(bits(result.grad_fn.saved_tensors[0]), bits(tensor))


def test_signed_zeros_and_nans_survive():
    tensor = mostly_zero(20_000) * torch.randn(20_000)
    tensor[7] = torch.nan
    result, stats = save(tensor.clone())
    assert stats.stored_bytes < stats.original_bytes / 2
    assert torch.equal(bits(result.grad_fn.saved_tensors[0]), bits(tensor))


def test_backward_twice():
    x = torch.randn(20_000, requires_grad=True)
    with rle.compress_saved_tensors():
        loss = x.relu().sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert torch.equal(x.grad, 2.0 * (x > 0))


def test_parameters_and_their_views_are_left_alone():
    weight = nn.Parameter(torch.zeros(200, 200))
    frozen = nn.Parameter(torch.zeros(200, 200), requires_grad=False)
    leaf = torch.zeros(200, 200, requires_grad=True)
    tensors = weight, weight.T, weight[1:].flatten(), frozen, frozen.T, leaf, leaf.T
    result, stats = save(*tensors)
    assert stats.original_bytes == stats.stored_bytes == 0
    assert [t.data_ptr() for t in result.grad_fn.saved_tensors] == [t.data_ptr() for t in tensors]


@pytest.mark.parametrize(
    "tensor", [torch.zeros(4095), torch.zeros(0, 3), torch.zeros(()), torch.arange(20_000.0)]
)
def test_small_and_dense_tensors_are_left_alone(tensor):
    result, stats = save(tensor)
    assert stats.original_bytes == stats.stored_bytes == tensor.nbytes
    assert result.grad_fn.saved_tensors[0].data_ptr() == tensor.data_ptr()


@pytest.mark.parametrize("view", VIEWS)
def test_views_that_do_not_shrink_come_back_as_they_are(view):
    tensor = VIEWS[view](torch.randn(9, 40, 100)[1:])
    result, _ = save(tensor)
    assert result.grad_fn.saved_tensors[0].is_set_to(tensor)


def test_min_bytes():
    assert save(torch.zeros(1000), min_bytes=4000)[1].stored_bytes < 4000
    assert save(torch.zeros(1000), min_bytes=4001)[1].stored_bytes == 4000
    assert save(torch.zeros(0, 3), torch.zeros(()), min_bytes=0)[1].stored_bytes == 4
    with pytest.raises(ValueError, match="min_bytes must be from 0"):
        save(min_bytes=-1)
    with pytest.raises(TypeError, match="min_bytes must be an integer"):
        save(min_bytes="1k")


class Tagged(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.to_sparse(),
        lambda x: x.to_sparse_csr(),
        lambda x: x.to("meta"),
        lambda x: x.cfloat().conj(),
        lambda x: x.cfloat().conj().imag,
        lambda x: x.as_subclass(Tagged),
        lambda x: x.view(torch.bits8),
        lambda x: torch.nested.nested_tensor([x, x[1:]], layout=torch.jagged),
        lambda x: torch._efficientzerotensor(x.shape),
    ],
)
def test_unusual_tensors_pass_through(make):
    tensor = make(mostly_zero(200, 200))
    result, stats = save(tensor)
    (found,) = result.grad_fn.saved_tensors
    assert stats.stored_bytes == 0
    for trait in "layout", "dtype", "device", "is_nested":
        assert getattr(found, trait) == getattr(tensor, trait)
    assert (found.is_conj(), found.is_neg()) == (tensor.is_conj(), tensor.is_neg())


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_strided_nested_tensors_pass_through():
    x = torch.randn(200, 200, requires_grad=True)
    with rle.compress_saved_tensors():
        loss = torch.nested.as_nested_tensor([x, x[1:]]).relu().to_padded_tensor(0).sum()
    loss.backward()
    assert torch.equal(x.grad[1:], 2.0 * (x[1:] > 0))


def test_within_forward_mode_of_torch_func(device):
    def function(x):
        with rle.compress_saved_tensors() as stats:
            result = (x * weight).relu()
        assert stats.stored_bytes < stats.original_bytes
        return result

    weight = torch.randn(20_000, device=device, requires_grad=True)
    ones = torch.ones_like(weight)
    torch.func.jvp(function, (ones,), (ones,))[1].sum().backward()
    assert torch.equal(weight.grad, (weight > 0).float())


def test_a_real_tensor_is_not_read_in_fake_mode():
    real = torch.zeros(20_001)[1:]
    with FakeTensorMode(allow_non_fake_inputs=True), rle.compress_saved_tensors() as stats:
        result = torch.ones(20_000, requires_grad=True) * real
    assert result.requires_grad
    assert stats.stored_bytes == stats.original_bytes


def test_a_mask_is_freed_by_the_next_operation():
    x, mask = torch.ones(20_000, requires_grad=True), mostly_zero(20_000)
    memory = memory_of(mask)
    with rle.compress_saved_tensors():
        masked = x * mask
        del mask
        masked.exp()
        assert memory.expired()


def test_a_tensor_saved_twice_is_packed_once():
    def aliases(x):
        return x, x, x.T, x.view(-1), x.detach(), x.expand(3, -1, -1)

    x = mostly_zero(100, 200)
    result, stats = save(*aliases(x.clone()))
    assert stats.original_bytes == x.nbytes
    assert stats.stored_bytes == rle.compress(x.flatten(), checksum=False).nbytes
    assert all(map(torch.equal, result.grad_fn.saved_tensors, aliases(x)))


def test_parts_of_one_tensor_are_told_apart():
    def parts(x):
        return x[:100], x[100:], x[:, :100], x[:, ::2], x[:100].view(torch.int32)

    x = mostly_zero(200, 200)
    result, stats = save(*parts(x.clone()))
    assert stats.original_bytes == 5 * x.nbytes // 2
    assert stats.stored_bytes < x.nbytes
    assert all(map(torch.equal, result.grad_fn.saved_tensors, parts(x)))


def test_parts_of_one_tensor_are_compressed_all_or_none(device):
    """A part that stayed raw would keep the whole storage, beside the blobs of the others."""

    def thirds(zero_rows):
        x = torch.randn(300, 100).to(device)
        x[:zero_rows] = 0
        return memory_of(x), x.clone().chunk(3), *save(*x.chunk(3))

    memory, expected, result, stats = thirds(100)
    assert memory.expired()
    assert stats.stored_bytes < 0.7 * stats.original_bytes
    assert all(map(torch.equal, result.grad_fn.saved_tensors, expected))
    memory, _, result, stats = thirds(30)
    assert not memory.expired()
    assert stats.stored_bytes == stats.original_bytes


def test_a_new_tensor_at_an_old_address_is_told_apart():
    anchor = torch.zeros((), requires_grad=True)
    with rle.compress_saved_tensors():
        results = [Save.apply(anchor, torch.full((10_000,), number)) for number in range(20)]
    assert [result.grad_fn.saved_tensors[0][0] for result in results] == list(range(20))


@pytest.mark.parametrize("through_a_view", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: mostly_zero(20_000),
        lambda: torch.randn(20_000),
        lambda: torch.zeros(3),
        lambda: nn.Parameter(torch.zeros(20_000)),
    ],
    ids=["compressed", "dense", "small", "parameter"],
)
def test_a_change_in_place_is_still_an_error(make, through_a_view):
    tensor = make()
    with rle.compress_saved_tensors():
        loss = (torch.ones_like(tensor, requires_grad=True) * tensor).sum()
    with torch.no_grad():
        (tensor[1:] if through_a_view else tensor).add_(1)
    del tensor
    with pytest.raises(RuntimeError, match=r"modified by an inplace operation.*version 1; exp"):
        loss.backward()


def test_an_output_changed_in_place_is_still_an_error():
    with rle.compress_saved_tensors():
        loss = torch.randn(20_000, requires_grad=True).relu().mul_(2).sum()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_saved_again_after_a_change_is_packed_again():
    x, weight = torch.zeros(20_000), torch.ones(20_000, requires_grad=True)
    with rle.compress_saved_tensors():
        stale = (weight * x).sum()
        fresh = (weight * x.add_(3)).sum()
    fresh.backward()
    assert torch.equal(weight.grad, x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize("backward", [False, True])
def test_nothing_leaks_even_without_the_cycle_collector(monkeypatch, backward):
    blobs = []

    def compress(x, **options):
        blob = rle.compress(x, **options)
        blobs.append(weakref.ref(blob))
        return blob

    monkeypatch.setattr("rle._blobs._saved_memory.compress", compress)
    gc.disable()
    try:
        with rle.compress_saved_tensors():
            sparse = torch.randn(20_000, requires_grad=True).relu()
            dense = (sparse + torch.randn(20_000)).exp()
            loss = dense.sum()
            sparse_memory, dense_memory = memory_of(sparse), memory_of(dense)
            del sparse, dense
            loss = loss.log()
            assert sparse_memory.expired()
            assert not dense_memory.expired()
            assert [blob() is not None for blob in blobs] == [True]
            if backward:
                loss.backward()
            else:
                del loss
            assert dense_memory.expired()
            assert blobs[0]() is None
    finally:
        gc.enable()


def test_the_heap_is_trimmed_after_each_8_mib(monkeypatch):
    trims = []
    monkeypatch.setattr("rle._blobs._heap._TRIM", trims.append)
    save(torch.zeros(2**20))
    assert not trims
    result, _ = save(*(torch.zeros(2**20) for _ in range(4)))
    assert len(trims) == 2
    assert len(result.grad_fn.saved_tensors) == 4
    assert len(trims) == 4


def test_the_heap_is_trimmed_after_blobs_that_are_dropped(monkeypatch):
    trims = []
    monkeypatch.setattr("rle._blobs._heap._TRIM", trims.append)
    result, stats = save(torch.rand(2**21) * (torch.arange(2**21) % 7 > 0))  # Almost pays.
    assert stats.stored_bytes == stats.original_bytes
    assert len(trims) == 1
    assert len(result.grad_fn.saved_tensors) == 1
    assert len(trims) == 1


def test_a_buffer_that_is_refilled_behind_autograd_is_saved_anew():
    weight, buffer = torch.ones(20_000, requires_grad=True), torch.zeros(20_000)
    with rle.compress_saved_tensors():
        earlier = (weight * buffer).exp()
        buffer.numpy()[:] = 3
        loss = (weight * buffer).sum()
    loss.backward()
    assert weight.grad.eq(3).all()
    assert earlier.eq(1).all()


def test_memory_that_is_still_there_is_read_in_place(device):
    buffer = torch.zeros(100, 201, device=device)
    tensor = buffer[:, 1:].T
    result, stats = save(tensor)
    assert stats.stored_bytes < stats.original_bytes
    buffer.data.fill_(3)
    (found,) = result.grad_fn.saved_tensors
    assert found.is_set_to(tensor)
    assert found.eq(3).all()


def test_the_blob_stands_in_for_memory_that_is_resized_away(device):
    tensor = mostly_zero(20_000, device=device)
    expected = tensor.clone()
    result, _ = save(tensor)
    tensor.untyped_storage().resize_(0)
    assert torch.equal(result.grad_fn.saved_tensors[0], expected)


def test_memory_that_is_resized_away_during_the_block_is_not_read(device):
    before, after = torch.zeros(20_000, device=device), torch.zeros(20_000, device=device)
    before.untyped_storage().resize_(0)
    with rle.compress_saved_tensors():
        result = Save.apply(torch.zeros((), requires_grad=True), before, after)
        after.untyped_storage().resize_(0)
    for tensor in before, after:
        tensor.untyped_storage().resize_(tensor.nbytes)
        tensor.data.fill_(3)
    assert all(found.eq(3).all() for found in result.grad_fn.saved_tensors)


WEIGHTS = {
    "detached": lambda weight: weight.detach(),
    "data, transposed": lambda weight: weight.data.T,
    "as another dtype": lambda weight: weight.detach().view(torch.int32),
}


@pytest.mark.parametrize("view", WEIGHTS)
def test_passing_views_of_a_weight_get_no_blob(device, view):
    weight = nn.Parameter(torch.zeros(200, 200, device=device))
    with attempts() as tried, rle.compress_saved_tensors() as stats:
        result = Save.apply(torch.zeros((), requires_grad=True), WEIGHTS[view](weight)).exp()
    assert stats.original_bytes == result.nbytes
    assert not tried


def test_a_block_for_each_layer_compresses_each_result(device):
    hidden, memories = torch.randn(20_000, device=device, requires_grad=True), []
    for _ in range(3):
        with rle.compress_saved_tensors():
            hidden = (hidden - 0.1).relu()
        memories.append(memory_of(hidden))
    assert [memory.expired() for memory in memories] == [True, True, False]


def test_held_tensors_neither_block_others_nor_make_a_step_quadratic(monkeypatch):
    looks = []
    look = Memory.is_held_elsewhere
    monkeypatch.setattr(Memory, "is_held_elsewhere", lambda self: looks.append(0) or look(self))
    held = [torch.ones(()) for _ in range(500)]
    with rle.compress_saved_tensors():
        sparse = torch.randn(20_000, requires_grad=True).relu()
        memory, loss = memory_of(sparse), sparse.sum()
        for index, factor in enumerate(held):
            loss = loss * factor
            if index == 400:
                del sparse
        assert memory.expired()
    assert len(looks) < 40 * len(held)


def test_a_block_around_many_steps_keeps_nothing_of_them():
    x = torch.ones(3, requires_grad=True)
    with rle.compress_saved_tensors():
        x.exp()
        before = len(gc.get_objects())
        for _ in range(5000):
            x.exp()
        assert len(gc.get_objects()) < before + 1500


def test_it_ends_with_its_block():
    x = torch.zeros(20_000, requires_grad=True)
    with contextlib.suppress(KeyError), rle.compress_saved_tensors() as outer:
        with rle.compress_saved_tensors() as inner:
            x.relu()
        raise KeyError
    x.relu()
    assert (outer.original_bytes, inner.original_bytes) == (0, x.nbytes)
