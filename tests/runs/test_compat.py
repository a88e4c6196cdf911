"""Programs written for lecoan/pytorch-RLE."""

import pytest
import torch

import rle

X = torch.tensor([[0, 0.2], [0.1, 0], [0, 0], [0.6, 0]])


def test_masked_flavour(device, capfd):
    x = X.to(device)
    seed = torch.get_rng_state()
    codec = rle.RLE()
    counts, symbols = codec.encode(x, x > 0)
    assert counts.tolist() == [[1, 0, 3, 8]]
    assert torch.equal(symbols.cpu(), torch.tensor([[0.2, 0.1, 0.6]]))
    assert torch.equal(codec.decode((counts, symbols), x.size()), x)
    assert torch.equal(torch.get_rng_state(), seed)
    assert capfd.readouterr() == ("", "")


def test_lists_and_empty_masks(device):
    x, y = X.to(device), torch.arange(3, device=device)
    found = rle.RLE.decode(rle.RLE.encode([x, y], [x > 0, y < 0]), [x.shape, y.shape])
    assert [item.tolist() for item in found] == [x.tolist(), [0, 0, 0]]


def test_thrust_flavour(device):
    x = torch.tensor([1.0, 1.0, 2.0], device=device)
    values, lengths = rle.encode(x, len(x))
    out = torch.empty_like(x)
    rle.decode(values, lengths, out)
    assert torch.equal(out, x)


def test_mismatches():
    with pytest.raises(ValueError, match=r"size \(9,\), but ends in \[8\]"):
        rle.RLE.decode(rle.RLE.encode(X, X), (9,))
    with pytest.raises(ValueError, match="mask must have as many items as x, 2, but has 1"):
        rle.RLE.encode([X, X], [X])
