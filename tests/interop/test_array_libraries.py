"""Real libraries, on the CPU. The `interop-test` extra installs them."""

import numpy as np
import pytest
import torch

import rle

IMAGES = np.repeat(np.arange(12, dtype=np.float32), 2).reshape(2, 3, 4)


@pytest.fixture
def jnp(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # On a GPU it would claim most of the memory.
    return pytest.importorskip("jax.numpy")


@pytest.fixture
def tvm_ffi(monkeypatch):
    monkeypatch.setenv("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")  # Or importing it may compile.
    return pytest.importorskip("tvm_ffi")


def assert_reads_images(batch, address):
    views = rle.zero_copy_split(batch, readonly=True)
    assert [view.data_ptr() for view in views] == [address, address + IMAGES[0].nbytes]
    assert np.array_equal(torch.stack(views), IMAGES)
    assert rle.center_crop(batch, (1, 2), readonly=True).data_ptr() == address + 5 * 4
    assert rle.encode_batch(batch).lengths.tolist() == [2] * 12


def test_jax(jnp):
    batch = jnp.asarray(IMAGES)
    assert_reads_images(batch, batch.unsafe_buffer_pointer())
    assert np.array_equal(jnp.from_dlpack(rle.decode(rle.encode(batch))), IMAGES)


def test_jax_arrays_are_never_written_to(jnp):
    x = jnp.zeros(3)
    rle.as_tensor(x).fill_(1)
    rle.center_crop(x, [1]).fill_(1)
    for call in (
        lambda: rle.copy_from(x, [1, 2, 3]),
        lambda: rle.decode(rle.encode(torch.ones(3)), out=x),
        lambda: rle.zero_copy_split(x),
    ):
        with pytest.raises(ValueError, match="read-only"):
            call()
    assert x.tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", ["bool", "uint16", "bfloat16", "float8_e4m3fn", "complex64"])
def test_jax_dtypes(jnp, name):
    x = jnp.asarray(np.array([0, 1, 1]).astype(jnp.dtype(name)))
    tensor = rle.as_tensor(x, copy=False, readonly=True)
    assert (tensor.dtype, tensor.tolist()) == (getattr(torch, name), [0, 1, 1])
    assert jnp.asarray(rle.to_numpy(tensor)).dtype == x.dtype


def test_drjit():
    scalar = pytest.importorskip("drjit.scalar")
    batch = scalar.TensorXf(IMAGES)
    assert_reads_images(batch, np.from_dlpack(batch).ctypes.data)
    rle.decode(rle.encode(IMAGES + 1), out=batch)
    assert list(batch.array) == (IMAGES + 1).flatten().tolist()
    assert rle.as_tensor(scalar.Array3i(1, 2, 3)).tolist() == [1, 2, 3]


def test_tvm_ffi(tvm_ffi):
    memory = IMAGES.copy()
    batch = tvm_ffi.from_dlpack(memory)
    assert_reads_images(batch, memory.ctypes.data)
    rle.decode(rle.encode(np.zeros((2, 1, 2), np.float32)), out=rle.center_crop(batch, (1, 2)))
    wanted = IMAGES.copy()
    wanted[:, 1, 1:3] = 0
    assert np.array_equal(memory, wanted)
    rle.copy_from(batch, IMAGES.tolist())
    assert np.array_equal(memory, IMAGES)
    assert rle.as_tensor(tvm_ffi.from_dlpack(memory[:, :, :3]), copy=False).stride() == (12, 4, 1)


def test_pillow():
    image = pytest.importorskip("PIL.Image").new("RGB", (3, 2), (7, 7, 9))
    runs = rle.encode(image)
    assert (runs.shape, runs.lengths.tolist()) == ((2, 3, 3), [2, 1] * 6)
    with pytest.raises(ValueError, match="read-only"):
        rle.decode(runs, out=image)
