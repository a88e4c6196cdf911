"""How often calls wait for the device and launch kernels."""

import copy

import pytest
import torch

import rle


def unchecked_step(x, threshold, dst):
    runs = rle.encode(x, 64, check=False)
    sparse = rle.encode_sparse(x, threshold=threshold, capacity=64, check=False)
    by_number = rle.encode_sparse(x, threshold=1.5, capacity=64, check=False)
    rle.decode(runs, out=dst, check=False)
    rle.add_(dst, sparse, 2, check=False)
    rle.add_(dst, sparse, threshold, check=False)
    rle.patch_(dst, by_number, check=False)
    return dst + rle.decode(sparse, check=False)


def test_unchecked_calls_neither_wait_nor_upload(device_work):
    x = (torch.arange(20_000) // 2000).float().view(100, 200)[:, :150]
    with device_work() as work:
        unchecked_step(x, torch.tensor(0.5), torch.empty_like(x))
    assert work.launches > 0
    assert (work.waits, work.uploads) == (0, 0)


def test_gradients_do_not_wait(device_work):
    x = torch.tensor([0.0, 2.0, 2.0], requires_grad=True)
    total = (rle.decode(rle.encode(x)) + rle.decode(rle.encode_sparse(x))).sum()
    with device_work() as work:
        total.backward()
    assert work.launches > 0
    assert work.waits == 0


X = torch.arange(10.0)


@pytest.mark.parametrize(
    "call",
    [
        lambda _: rle.encode(X),
        lambda _: rle.encode(X, 20),
        lambda _: rle.encode_sparse(X, threshold=3),
        lambda sparse: rle.decode(sparse),
        lambda sparse: rle.decode(*sparse),
        lambda sparse: rle.add_(X.clone(), sparse),
    ],
)
def test_checked_calls_wait_once(device_work, call):
    sparse = rle.SparseRuns(*rle.encode_sparse(X), X.shape)
    with device_work() as work:
        call(sparse)
    assert work.waits == 1


@pytest.mark.parametrize("encode", [rle.encode_batch, rle.encode_sparse_batch])
@pytest.mark.parametrize("group", [torch.stack, list])
def test_a_batch_costs_the_same_launches_at_any_size(device_work, encode, group):
    costs = set()
    for items in (40, 250):  # Far fewer or far more change the launches of a scan.
        with device_work() as encoding:
            batch = encode(group([X] * items))
        batch = copy.copy(batch)  # An encoder's own result needs no check.
        with device_work() as decoding:
            rle.decode(batch)
        assert encoding.waits == decoding.waits == 1
        costs.add((encoding.launches, encoding.uploads, decoding.launches, decoding.uploads))
    assert len(costs) == 1


@pytest.mark.parametrize("size", [1, 1000, 8192])
@pytest.mark.parametrize("dtype", [torch.half, torch.float32, torch.float64], ids=str)
def test_small_calls_take_two_launches(device_work, size, dtype):
    x = (torch.arange(size) % 7 + 1).to(dtype)
    runs, sparse, batch = rle.encode(x), rle.encode_sparse(x), rle.encode_batch([x[:1], x[1:]])
    for call in (
        lambda: rle.encode(x),
        lambda: rle.encode(x, size),
        lambda: rle.encode(x, size, check=False),
        lambda: rle.encode_sparse(x, threshold=torch.tensor(0.5)),
        lambda: rle.encode_batch([x[:1], x[1:]]),
        lambda: rle.decode(runs),
        lambda: rle.decode(sparse),
        lambda: rle.decode(batch),
        lambda: rle.add_(x.clone(), sparse),
        lambda: rle.patch_(x.clone(), sparse),
    ):
        with device_work() as work:
            call()
        assert work.launches == 2


def test_collapsing_ctc_labels_takes_eight_launches_and_two_waits(device_work):
    best, frames = (torch.arange(8 * 500) // 3 % 4).view(8, 500), torch.arange(8) * 70
    with device_work() as work:
        batch = rle.encode_batch(best, lengths=frames)
        batch.select(batch.values != 0)
    assert (work.launches, work.waits, work.uploads) == (8, 2, 0)


def test_indexing_reads_the_offsets_once(monkeypatch):
    batch = rle.encode_batch(X)
    reads, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda t: reads.append(t) or tolist(t))
    assert len(list(batch)) == 10
    assert len(reads) == 1


@pytest.mark.gpu_only
def test_a_cuda_graph_replays_on_new_data():
    x, dst = torch.zeros(2, 40, device="cuda")
    threshold = torch.tensor(0.5, device="cuda")
    unchecked_step(x, threshold, dst)  # Kernels load on first use, which a capture forbids.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = unchecked_step(x, threshold, dst)
    for period in (3, 7):
        x.copy_(torch.arange(40) // 2 % period)
        threshold.fill_(period / 4)
        graph.replay()
        assert torch.equal(result.cpu(), unchecked_step(x.cpu(), threshold.cpu(), torch.empty(40)))


@pytest.mark.gpu_only
def test_replays_and_eager_calls_count_their_blocks_apart():
    x, dst = torch.zeros(2, 200_000, device="cuda")
    threshold = torch.tensor(0.5, device="cuda")
    unchecked_step(x, threshold, dst)
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=side):
        result = unchecked_step(x, threshold, dst)
    for period in (3, 7):
        numbers = torch.zeros(len(x))
        numbers[:: 4000 * period] = period
        x.copy_(numbers)
        side.wait_stream(torch.cuda.current_stream())
        graph.replay()
        with torch.cuda.stream(side):
            eager = unchecked_step(x, threshold, torch.empty_like(x)).cpu()
        wanted = unchecked_step(numbers, threshold.cpu(), torch.empty_like(numbers))
        assert torch.equal(result.cpu(), wanted)
        assert torch.equal(eager, wanted)
