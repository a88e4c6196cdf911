"""Arrow's run-end encoded arrays."""

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import INTEGERS, run_python, with_runs

import rle

pa = pytest.importorskip("pyarrow")
pc = pytest.importorskip("pyarrow.compute")


def encoded(items, kind="int32", ends="int32"):
    return pc.run_end_encode(pa.array(items, kind), run_end_type=ends)


@pytest.mark.parametrize(
    "dtype", [torch.bool, *INTEGERS, torch.half, torch.float, torch.double], ids=str
)
@pytest.mark.parametrize("shape", [(0,), (20, 30)])
def test_round_trip(device, dtype, shape):
    x = with_runs(shape, dtype, 3)
    array = rle.encode(x.to(device), 700).to_arrow()
    array.validate(full=True)
    plain = pc.run_end_decode(array).to_numpy(zero_copy_only=False, writable=True)
    oracle.assert_same_bits(torch.from_numpy(plain), x.flatten())
    back = rle.Runs.from_arrow(array)
    assert (back.shape, back.dtype, back.lengths.dtype) == ((x.numel(),), dtype, torch.int32)
    oracle.assert_entries(back, oracle.runs(x))


def test_empty_runs_and_gradients_are_left_behind():
    runs = rle.Runs(torch.arange(3.0).requires_grad_(), torch.tensor([2, 0, 1]), [3])
    assert runs.to_arrow().run_ends.to_pylist() == [2, 3]


def test_int64_run_ends():
    array = rle.Runs(torch.arange(2), torch.tensor([2**31, 5]), [2**31 + 5]).to_arrow()
    assert array.type.run_end_type == pa.int64()
    assert rle.Runs.from_arrow(array[2:]).lengths.tolist() == [2**31 - 2, 5]


@given(
    st.lists(st.lists(st.sampled_from([None, 0, 1]), max_size=9), max_size=3),
    st.sampled_from(["int16", "int32", "int64"]),
    st.data(),
)
def test_slices_and_chunks(chunks, ends, data):
    array = pa.chunked_array(
        [encoded(items, ends=ends) for items in chunks], encoded([], ends=ends).type
    )
    items = [1 if item is None else item for chunk in chunks for item in chunk]
    part = data.draw(st.slices(len(items)).map(lambda part: slice(part.start, part.stop)))
    for form in (array[part], encoded(items, ends=ends)[part]):
        found = rle.Runs.from_arrow(form, fill_value=1)
        assert found.shape == (len(items[part]),)
        oracle.assert_entries(found, oracle.runs(torch.tensor(items[part], dtype=torch.int32)))


def test_only_nulls_within_the_slice_count():
    array = encoded([None, 4, 4, None])
    assert rle.decode(rle.Runs.from_arrow(array[1:3])).tolist() == [4, 4]
    with pytest.raises(ValueError, match=r"has nulls.*fill_value="):
        rle.Runs.from_arrow(array[1:])


@pytest.mark.parametrize(
    ("kind", "fill_value"),
    [
        ("bool", True),
        ("float16", -np.inf),
        ("float32", np.nan),
        ("uint64", 2**64 - 1),
        ("int8", np.int64(-128)),
    ],
)
def test_fill_values(kind, fill_value):
    array = pa.RunEndEncodedArray.from_arrays([2], pa.array([None], kind))
    np.testing.assert_equal(
        rle.Runs.from_arrow(array, fill_value=fill_value).values.tolist(), [fill_value]
    )


def test_memory_is_not_shared():
    runs = rle.encode(torch.tensor([1, 2]))
    array = runs.to_arrow()
    runs.values.zero_()
    rle.Runs.from_arrow(array).values.zero_()
    assert array.to_pylist() == [1, 2]


@pytest.mark.parametrize(
    ("array", "fill_value", "error", "message"),
    [
        ([1], None, TypeError, "pyarrow Array or ChunkedArray"),
        (pa.array([1]), None, TypeError, "must be run-end encoded"),
        (encoded(["a"], "string"), None, TypeError, "but holds string"),
        (encoded([None]), "0", TypeError, "fill_value must be a real number"),
        (encoded([None]), 0.5, ValueError, "must fit in the array's type, int32"),
        (encoded([None]), np.nan, ValueError, "must fit"),
        (encoded([None], "uint8"), -1, ValueError, "must fit"),
        (encoded([None], "float32"), 1e39, ValueError, "must fit"),
    ],
)
def test_bad_arrays(array, fill_value, error, message):
    with pytest.raises(error, match=message):
        rle.Runs.from_arrow(array, fill_value=fill_value)


def test_runs_that_arrow_cannot_hold():
    with pytest.raises(TypeError, match=r"values are torch\.bfloat16"):
        rle.encode(torch.ones(2).bfloat16()).to_arrow()
    with pytest.raises(ValueError, match="along dim 0"):
        rle.encode(torch.ones(2, 2), dim=0).to_arrow()
    with pytest.raises(ValueError, match="must sum to"):
        rle.Runs(torch.ones(1), torch.tensor([2]), [3]).to_arrow()


def test_pyarrow_is_optional():
    result = run_python("-c", "import sys, rle; print('pyarrow' in sys.modules)")
    assert result.stdout.strip() == "False"
