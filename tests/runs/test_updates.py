"""add_ and patch_."""

import oracle
import pytest
import torch
from samples import COMPLEX, FLOATS, INTEGERS, laid_out, with_density, with_runs

import rle


@pytest.mark.parametrize("dtype", [*FLOATS, *COMPLEX], ids=str)
@pytest.mark.parametrize("alpha", [1, -0.25, 3])
def test_add_matches_torch(device, dtype, alpha):
    torch.manual_seed(0)
    dst, x = torch.randn(2, 3, 50, 70, dtype=dtype).to(device)
    x = x * (torch.rand(x.shape) < 0.3).to(device)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    wanted = (dst.to(wide) + alpha * x.to(wide)).to(dtype)
    dst = laid_out(dst, "crop")
    assert rle.add_(dst, rle.encode_sparse(x), alpha) is dst
    torch.testing.assert_close(dst, wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_sums_round_as_torch_does(device, dtype):
    dst, x = (with_runs((30_000,), dtype, 1, seed) for seed in (0, 1))
    found = rle.add_(dst.to(device, copy=True), rle.encode_sparse(x.to(device)))
    torch.testing.assert_close(found.cpu(), dst + x, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap(device, threads, dtype):
    dst, x = with_runs((20_000,), dtype, 1), with_density((20_000,), dtype, 0.5, seed=1)
    wanted = torch.from_numpy(dst.numpy() - 3 * x.numpy())
    oracle.assert_same_bits(rle.add_(dst.to(device), rle.encode_sparse(x.to(device)), -3), wanted)


@pytest.mark.parametrize(
    ("dst", "x", "alpha", "wanted"),
    [
        ([False, True, True], [True, True, False], 1, [True, True, True]),
        ([False, True], [True, True], 0, [False, True]),
        ([1 + 1j], [2 + 3j], 2j, [-5 + 5j]),
        ([0j], [complex(float("inf"), 1)], 1, [complex(float("inf"), 1)]),
        ([1], [1], 2**60 + 1, [2**60 + 2]),
        ([1.0], [4.0], torch.tensor(0.5), [3.0]),
    ],
)
def test_add_cases(device, dst, x, alpha, wanted):
    sparse = rle.encode_sparse(torch.tensor(x, device=device))
    assert rle.add_(torch.tensor(dst, device=device), sparse, alpha=alpha).tolist() == wanted


@pytest.mark.parametrize("update", [rle.add_, rle.patch_])
def test_other_positions_keep_their_bits(device, update):
    dst = torch.tensor([-0.0, 0.0, float("nan")], device=device)
    update(dst, rle.encode_sparse(torch.tensor([0.0, 2.0, 0.0], device=device)))
    oracle.assert_same_bits(dst, torch.tensor([-0.0, 2.0, float("nan")]))


def test_patch_writes_kept_zeros(device):
    x, mask = torch.tensor([[0, 0, 3], [0, 1, 1]], device=device)
    assert rle.patch_(torch.full_like(x, 9), rle.encode_sparse(x, mask)).tolist() == [9, 0, 3]


@pytest.mark.parametrize(
    ("dtype", "alpha"),
    [
        (torch.bool, torch.tensor(True)),
        (torch.uint8, torch.tensor(-3, dtype=torch.int8)),
        (torch.int64, torch.tensor(2**60 + 1)),
        (torch.half, torch.tensor(0.1, dtype=torch.float64)),
        (torch.bfloat16, torch.tensor(-2, dtype=torch.int16)),
        (torch.float32, torch.tensor(0.3, dtype=torch.bfloat16)),
        (torch.float64, torch.tensor(0.3)),
        (torch.complex64, torch.tensor(0.5)),
        (torch.complex128, torch.tensor(2 - 1j).conj()),
    ],
    ids=str,
)
def test_alpha_on_the_device_adds_as_its_number_does(device, dtype, alpha):
    x = (torch.arange(600, device=device) % 5).to(dtype)
    sparse = rle.encode_sparse(x)
    found = rle.add_(x.clone(), sparse, alpha.to(device))
    assert found.equal(rle.add_(x.clone(), sparse, alpha.item()))
    assert dtype == torch.bool or not found.equal(x)


def test_alpha_may_be_an_element_of_dst(device):
    ones = torch.ones(20_000, device=device)
    sparse = rle.encode_sparse(ones)
    for place in (0, 9000, -1):
        dst, by_operator = ones.clone(), ones.clone()
        assert rle.add_(dst, sparse, dst[place]).eq(2).all()
        torch.ops.rle._update(by_operator, *sparse, None, False, True, by_operator[place])
        assert by_operator.eq(2).all()


def test_alpha_on_the_device_must_not_promote(device):
    x = torch.ones(3, dtype=torch.int32, device=device)
    with pytest.raises(TypeError, match="no promotion"):
        rle.add_(x.clone(), rle.encode_sparse(x), torch.tensor(0.5, device=device))
