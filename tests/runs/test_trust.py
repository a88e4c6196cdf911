"""An encoder's result skips its check only for as long as it is unchanged."""

import pytest
import torch

import rle

X = torch.tensor([[0.0, 2.0, 2.0], [3.0, 0.0, 0.0]])


def in_place(encoded):
    tuple(encoded)[1].add_(5)


def through_a_view(encoded):
    tuple(encoded)[1].detach()[1:].fill_(-2)


def by_decoding_into_it(encoded):
    steps = tuple(encoded)[1]
    rle.decode(steps.new_full((1,), 9), steps.new_full((1,), len(steps)), steps)


def by_swapping_its_memory(encoded):
    steps = tuple(encoded)[1]
    steps.data = steps + 5


def by_its_shape(encoded):
    encoded.shape = torch.Size([2])


CHANGES = [in_place, through_a_view, by_decoding_into_it, by_swapping_its_memory, by_its_shape]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("encode", [rle.encode, rle.encode_sparse])
def test_a_changed_result_is_checked(device, encode, change):
    encoded = encode(X.to(device))
    assert rle.decode(encoded).cpu().equal(X)
    change(encoded)
    with pytest.raises(ValueError, match=r"lengths|gaps"):
        rle.decode(encoded)


@pytest.mark.parametrize("update", [rle.add_, rle.patch_])
def test_a_changed_result_updates_nothing(device, update):
    sparse, dst = rle.encode_sparse(X.to(device)), torch.zeros(2, 3, device=device)
    in_place(sparse)
    with pytest.raises(ValueError, match="gaps"):
        update(dst, sparse)
    assert not dst.any()


def test_counts_offsets_and_shapes_count_too(device):
    x = X.to(device)
    counted, batch, listed = rle.encode(x, 9), rle.encode_batch(x), rle.encode_batch([x, x[0]])
    counted.count.add_(20)
    batch.offsets[1] = 0
    listed.shapes[1] = torch.Size([4])
    for changed in counted, batch, listed:
        with pytest.raises(ValueError, match=r"cut off|must sum to"):
            rle.decode(changed)
    batch = rle.encode_batch(x)
    batch.offsets = batch.offsets.flip(0)
    for use in rle.decode, rle.RunsBatch.positions, lambda b: b.select(b.values != 0):
        with pytest.raises(ValueError, match="offsets must rise"):
            use(batch)


def test_what_may_be_cut_off_is_checked(device):
    x = X.to(device)
    batch = rle.encode_batch(x)
    for cut in (
        rle.encode(x, 1, check=False),
        rle.encode_sparse(x, topk=3, capacity=1, check=False),
        rle.encode(x, 1, dim=0, check=False),
        rle.encode_batch(x, capacity=1, check=False),
        batch.select(batch.values != 0, capacity=1, check=False),
    ):
        with pytest.raises(ValueError, match="cut off"):
            rle.decode(cut, **({"out": x.clone()} if isinstance(cut, rle.RunsBatch) else {}))


def test_a_copy_is_checked_by_itself(device):
    runs = rle.encode(X.to(device)).to("cpu")
    runs.lengths.numpy()[0] = 7
    with pytest.raises(ValueError, match="must sum to"):
        rle.decode(runs.to(device))


def test_inference_tensors_are_checked(device):
    with torch.inference_mode():
        runs = rle.encode(X.to(device))
        in_place(runs)
        with pytest.raises(ValueError, match="must sum to"):
            rle.decode(runs)


def test_the_cpu_sees_every_change():
    with torch.no_grad():
        sparse = rle.encode_sparse(X, threshold=1)
    sparse.gaps.numpy()[0] = 9
    with pytest.raises(ValueError, match="gaps must stay within"):
        rle.add_(X.clone(), sparse)


@pytest.mark.parametrize("ragged", [False, True])
def test_padding_gets_no_gradient(device, ragged):
    x = torch.tensor([[0.0, 4.0, 0.0, 0.0], [5.0, 0.0, 0.0, 0.0]], device=device)
    items, options = (x, {"lengths": [2, 4]}) if ragged else ([x[0, :2], x[1]], {})
    batch = rle.encode_sparse_batch(items, capacity=5, **options)
    batch.values.requires_grad_()
    torch.cat(rle.decode(batch)).sum().backward()
    assert batch.values.grad.tolist() == [1, 1, 0, 0, 0]


def test_a_list_of_shapes_that_was_read_is_no_part_of_the_batch(device):
    batch = rle.encode_batch(X.to(device), lengths=[3, 1])
    for _ in range(2):
        batch.shapes[0] = torch.Size([5])
    assert [item.tolist() for item in rle.decode(batch)] == [[0, 2, 2], [3]]
