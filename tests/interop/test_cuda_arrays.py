"""Foreign CUDA memory: on stand-ins for the driver and torch.cuda, and with CuPy on a GPU."""

import contextlib
import ctypes
import functools
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from interrupts import interrupt_every_function
from producers import (
    COMPLEX,
    CUDA,
    CUDA_MANAGED,
    INT,
    MISSING,
    Capsule,
    CudaInterface,
    CudaWrapper,
    OldProducer,
    OnlyDLPack,
    Producer,
    pitched_images,
)

import rle
from rle._interop import _foreign_cuda


class StandIn:
    """Two GPUs whose memory is the host's. `log` has each wait, and each device that was used."""

    def __init__(self):
        self.log = []
        self.current = 0
        self.current_device = 1
        self.addresses = {}
        self.capturing = False

    @contextlib.contextmanager
    def guard(self, index):
        before, self.current_device = self.current_device, index
        try:
            yield
        finally:
            self.current_device = before

    def upload(self, array, index=0):
        self.addresses[array.ctypes.data] = index
        return array

    def stream(self, handle, index):
        def wait_stream(other):
            self.log.append(f"{handle} waits for {other.cuda_stream} on {index}")

        def synchronize():
            self.log.append(f"the host waits for {handle} on {index}")

        return types.SimpleNamespace(
            cuda_stream=handle, wait_stream=wait_stream, synchronize=synchronize
        )

    def device(self, index):
        self.log.append(f"cuda:{index}")
        return torch.device("cpu")

    def pointer_attribute(self, result, attribute, address):
        if attribute != 9 or address not in self.addresses:
            return 1
        result[0] = self.addresses[address]
        return 0


@pytest.fixture
def gpu(monkeypatch):
    gpu = StandIn()
    signature = ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.c_int, ctypes.c_uint64
    )
    driver = types.SimpleNamespace(cuPointerGetAttribute=signature(gpu.pointer_attribute))
    cuda = types.SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: 2,
        current_device=lambda: gpu.current_device,
        device=gpu.guard,
        current_stream=lambda index: gpu.stream(gpu.current, index),
        default_stream=lambda index: gpu.stream(0, index),
        ExternalStream=gpu.stream,
        is_current_stream_capturing=lambda: gpu.capturing,
    )
    monkeypatch.setattr(_foreign_cuda, "_driver", lambda: driver)
    monkeypatch.setattr(_foreign_cuda, "_device", gpu.device)
    monkeypatch.setattr(_foreign_cuda, "torch", types.SimpleNamespace(cuda=cuda))
    return gpu


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("index", [0, 1])
def test_the_device_is_found_from_the_address(gpu, version, index):
    x = gpu.upload(np.arange(6, dtype=np.int16).reshape(2, 3), index)
    for strides, wanted in ((None, (3, 1)), (MISSING, (3, 1)), ((2, 4), (1, 2))):
        tensor = rle.as_tensor(CudaInterface(x, version=version, strides=strides), copy=False)
        assert (tensor.data_ptr(), tensor.stride()) == (x.ctypes.data, wanted)
    assert gpu.log == [f"cuda:{index}"] * 3


def test_an_empty_array_has_no_address(gpu):
    tensor = rle.as_tensor(CudaInterface(np.zeros((0, 3), "f2"), data=(0, False), stream=48))
    assert (tensor.shape, tensor.dtype, gpu.log) == ((0, 3), torch.float16, ["cuda:1"])


@pytest.mark.parametrize(
    ("ours", "theirs", "handle"),
    [(0, None, None), (0, 1, None), (48, 48, None), (0, 48, 48), (0, 2, 2), (48, 1, 0)],
)
def test_each_stream_waits_for_the_other(gpu, ours, theirs, handle):
    gpu.current = ours
    before = [] if handle is None else [f"{ours} waits for {handle} on 1"]
    after = [] if handle is None else [f"{handle} waits for {ours} on 1"]
    first, second = rle.zero_copy_split(CudaInterface(gpu.upload(np.ones(2), 1), stream=theirs))
    del first
    assert gpu.log == [*before, "cuda:1"]
    del second
    assert gpu.log == [*before, "cuda:1", *after]


@pytest.mark.parametrize("later", [{"stream": 1}, {"stream": 64}, {}, None])
@pytest.mark.parametrize("protocol", ["interface", "dlpack", "wrapper"])
def test_a_stream_that_the_producer_no_longer_names_is_not_used(gpu, protocol, later):
    x = gpu.upload(np.int32([4, 5]))
    producer = CudaInterface(x, stream=48)
    if protocol == "dlpack":
        producer = Producer(Capsule(x, (2,), device=(CUDA, 0)), (CUDA, 0))
        producer.__cuda_array_interface__ = {"stream": 48}
    lent = CudaWrapper(x, lambda: producer) if protocol == "wrapper" else producer
    first = rle.as_tensor(lent)
    producer.export = Capsule(x, (2,), device=(CUDA, 0))
    second = rle.as_tensor(lent)
    gpu.log.clear()
    del first
    producer.__cuda_array_interface__ = later
    del second
    assert gpu.log == ["48 waits for 0 on 0", "the host waits for 0 on 0"]


def test_the_per_thread_stream_of_another_thread_is_out_of_reach(gpu):
    with ThreadPoolExecutor(1) as pool:
        views = pool.submit(rle.zero_copy_split, CudaInterface(gpu.upload(np.ones(2)), stream=2))
    views.result().clear()
    assert gpu.log == ["0 waits for 2 on 0", "cuda:0", "the host waits for 0 on 0"]


def test_the_producer_waits_for_a_decode_before_the_call_returns(gpu):
    out = CudaInterface(gpu.upload(np.zeros(3, np.float32)), stream=48)
    runs = rle.encode(torch.ones(3))
    seen = []
    gpu.log = types.SimpleNamespace(append=lambda event: seen.append((event, out.array.sum())))
    rle.decode(runs, out=out)
    assert seen == [("0 waits for 48 on 0", 0), ("cuda:0", 0), ("48 waits for 0 on 0", 3)]


@pytest.mark.parametrize("is_sync", [False, True])
def test_ctrl_c_is_raised_and_the_producer_still_waits(gpu, monkeypatch, is_sync):
    # The stand-in for the driver is a ctypes callback, which would itself swallow an interrupt.
    monkeypatch.setattr(_foreign_cuda, "_index_of_address", lambda *_: 0)
    new, old = {"w": torch.ones(3)}, {"w": torch.zeros(3)}
    delta, message = rle.diff_state_dict(new, old), next(rle.sync.Sender(new).keyframe())

    def prepare():
        gpu.log.clear()
        if is_sync:
            lent = CudaInterface(gpu.upload(message.numpy()), stream=48)
            return functools.partial(rle.sync.Receiver({"w": torch.zeros(3)}).apply_, lent)
        lent = CudaInterface(gpu.upload(np.zeros(3, np.float32)), stream=48)
        return functools.partial(rle.patch_state_dict_, {"w": lent}, delta)

    for _ in interrupt_every_function(prepare):
        assert gpu.log.count("48 waits for 0 on 0") >= gpu.log.count("cuda:0")
    assert gpu.log[-1] == "48 waits for 0 on 0"


def test_a_view_that_is_made_during_a_patch_keeps_its_loan(gpu):
    views = []

    class Lazy(dict):
        def __getitem__(self, key):
            views.append(rle.as_tensor(CudaInterface(gpu.upload(np.ones(2)), stream=48)))
            return super().__getitem__(key)

    old = {"w": torch.zeros(3)}
    rle.patch_state_dict_(old, Lazy(rle.diff_state_dict({"w": torch.ones(3)}, old)))
    gpu.log.clear()
    views.clear()
    assert gpu.log == ["48 waits for 0 on 0"]


def test_a_copy_orders_the_streams_too(gpu):
    x = gpu.upload(np.arange(3)[::-1])
    tensor = rle.as_tensor(CudaInterface(x, stream=48))
    assert tensor.tolist() == [2, 1, 0]
    assert gpu.log == ["0 waits for 48 on 0", "cuda:0", "48 waits for 0 on 0"]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"stream": 0}, ValueError, "the stream.* but got 0"),
        ({"stream": -1}, ValueError, "the stream"),
        ({"stream": "default"}, TypeError, "the stream"),
        ({"version": 4}, ValueError, "the version"),
        ({"data": bytearray(16)}, TypeError, "the data"),
        ({"data": (64, False)}, ValueError, "the data .*must be CUDA memory.*0x40"),
    ],
)
def test_a_bad_cuda_field_is_named(gpu, changes, error, message):
    with pytest.raises(error, match=message):
        rle.as_tensor(CudaInterface(gpu.upload(np.ones(2)), **changes))
    assert gpu.log == []


@pytest.mark.parametrize("kind", [CUDA, CUDA_MANAGED])
@pytest.mark.parametrize("producer_type", [Producer, OldProducer])
@pytest.mark.parametrize(("current", "passed"), [(0, 1), (48, 48)])
def test_dlpack_producers_get_the_current_stream(gpu, kind, producer_type, current, passed):
    gpu.current = current
    producer = producer_type(Capsule(np.int32([4, 5]), (2,), device=(kind, 1)), (kind, 1))
    assert rle.as_tensor(producer).tolist() == [4, 5]
    assert [request["stream"] for request in producer.requests] == [passed]
    assert gpu.log == ["cuda:1", f"the host waits for {current} on 1"]


@pytest.mark.parametrize("capturing", [False, True])
def test_a_write_has_arrived_before_a_producer_without_a_stream_goes_on(gpu, capturing):
    gpu.capturing, memory, seen = capturing, np.zeros(2, np.int32), []
    out = Producer(Capsule(memory, (2,), device=(CUDA, 0)), (CUDA, 0))
    gpu.log = types.SimpleNamespace(append=lambda event: seen.append((event, memory.sum())))
    rle.decode(rle.encode(np.int32([4, 5])), out=out)
    assert seen == [("cuda:0", 0), *([] if capturing else [("the host waits for 0 on 0", 9)])]


@pytest.mark.parametrize("producer_type", [Producer, OldProducer])
def test_dlpack_producers_export_with_their_device_current(gpu, producer_type):
    producer = producer_type(Capsule(np.int32([4, 5]), (2,), device=(CUDA, 0)), (CUDA, 0))
    devices = []
    producer.requests = types.SimpleNamespace(append=lambda _: devices.append(gpu.current_device))
    rle.as_tensor(producer)
    assert (devices, gpu.current_device) == ([0], 1)


@pytest.mark.parametrize("has_dlpack", [False, True])
def test_the_producer_names_its_stream_with_its_device_current(gpu, has_dlpack):
    x = gpu.upload(np.int32([4, 5]))

    class LikeCuPy(Producer if has_dlpack else object):
        @property
        def __cuda_array_interface__(self):
            return {**x.__array_interface__, "stream": (48, 64)[gpu.current_device]}

    export = (Capsule(x, (2,), device=(CUDA, 0)), (CUDA, 0)) if has_dlpack else ()
    rle.encode(LikeCuPy(*export))
    assert gpu.log == ["0 waits for 48 on 0", "cuda:0", "48 waits for 0 on 0"]
    assert gpu.current_device == 1


def test_a_dlpack_producer_that_tells_its_stream_waits_for_ours(gpu):
    producer = Producer(Capsule(np.int32([4, 5]), (2,), device=(CUDA, 0)), (CUDA, 0))
    producer.__cuda_array_interface__ = {"stream": 48}
    rle.encode(producer)
    assert gpu.log[-1] == "48 waits for 0 on 0"


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "c16"])
def test_negative_strides_as_cupy_exports_them(gpu, dtype):
    x = np.arange(24).astype(dtype).reshape(2, 3, 4)[::-1, :, ::-2]
    # An unsigned division, whose result is stored as int64.
    strides = [ctypes.c_int64(stride % 2**64 // x.itemsize).value for stride in x.strides]
    code = (COMPLEX if dtype == "c16" else INT, 8 * x.itemsize, 1)

    def export():
        return Capsule(x, x.shape, code, strides=strides, device=(CUDA, 0)).capsule

    assert rle.as_tensor(export()).tolist() == x.tolist()
    with pytest.raises(ValueError, match="negative strides"):
        rle.zero_copy_split(export())


@pytest.mark.parametrize("stride", [2**61, 2**61 + 2**60, 2**62, 2**63 - 1])
def test_other_huge_strides_are_refused(gpu, stride):
    with pytest.raises(ValueError, match=r"strides|address space"):
        rle.as_tensor(Capsule(np.int32([4, 5]), (2,), strides=(stride,), device=(CUDA, 0)).capsule)


def test_an_unknown_device_is_refused(gpu):
    export = Capsule(np.int32([4]), (1,), device=(CUDA, 2))
    with pytest.raises(ValueError, match=r"^x .*2 CUDA devices.* device 2"):
        rle.encode(export.capsule)
    assert export.deletions == 1


def test_cuda_memory_is_refused_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match=r"^x is in CUDA memory.*finds no GPU"):
        rle.encode(CudaInterface(np.ones(2)))


def test_a_batch_in_the_shape_of_cv_cuda(gpu):
    images, _ = pitched_images()
    gpu.upload(images)
    batch = CudaWrapper(images, lambda: CudaInterface(images, stream=1))
    views = rle.zero_copy_split(batch)
    assert [view.stride() for view in views] == [(32, 3, 1)] * 4
    assert [view.data_ptr() for view in views] == [image.ctypes.data for image in images]
    assert np.array_equal(rle.decode(rle.encode_batch(batch)), images)
    rle.decode(rle.encode(torch.full(images.shape, 9, dtype=torch.uint8)), out=batch)
    assert (images == 9).all()


class OnlyInterface:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


@pytest.mark.gpu_only
def test_the_real_driver_knows_its_memory():
    for index in range(torch.cuda.device_count()):
        x = torch.arange(6, device=f"cuda:{index}")[2:]
        tensor = rle.as_tensor(OnlyInterface(x), copy=False)
        assert (tensor.device, tensor.data_ptr()) == (x.device, x.data_ptr())
    with pytest.raises(ValueError, match="must be CUDA memory"):
        rle.as_tensor(CudaInterface(np.ones(2)))


@pytest.mark.gpu_only
def test_a_real_producer_exports_from_each_device():
    current = torch.cuda.current_device()
    for index in range(torch.cuda.device_count()):
        x = torch.arange(6, device=f"cuda:{index}")
        tensor = rle.as_tensor(OnlyDLPack(x), copy=False)
        assert (tensor.device, tensor.data_ptr()) == (x.device, x.data_ptr())
        assert torch.cuda.current_device() == current


@pytest.mark.gpu_only
def test_real_streams_are_ordered_both_ways():
    theirs, ours = torch.cuda.Stream(), torch.cuda.Stream()
    x, out = torch.zeros(2, 4096, dtype=torch.int32, device="cuda")
    # The first round loads the kernels, which waits for the device and so hides races.
    for value in (1, 2):
        torch.cuda.synchronize()
        with torch.cuda.stream(theirs):
            torch.cuda._sleep(10**8)
            x.fill_(value)
        with torch.cuda.stream(ours):
            runs = rle.encode(OnlyInterface(x, version=3, stream=theirs.cuda_stream))
            torch.cuda._sleep(10**8)
            lent = OnlyInterface(out, version=3, stream=theirs.cuda_stream)
            rle.decode(runs, out=lent, check=False)
        with torch.cuda.stream(theirs):
            assert out.sum().item() == value * 4096


@pytest.mark.gpu_only
@pytest.mark.parametrize("expose", [lambda x: x, OnlyInterface], ids=["dlpack", "interface"])
class TestCuPy:
    @pytest.fixture
    def cupy(self):
        return pytest.importorskip("cupy")

    @pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "c16"])
    def test_views_and_copies(self, cupy, expose, dtype):
        x = cupy.arange(24).astype(dtype).reshape(2, 3, 4)[:, :, :3]
        views = rle.zero_copy_split(expose(x))
        assert [(view.is_cuda, view.stride()) for view in views] == [(True, (4, 1))] * 2
        assert [view.data_ptr() for view in views] == [item.data.ptr for item in x]
        assert rle.as_tensor(expose(x[:, ::-1])).tolist() == x[:, ::-1].tolist()
        assert rle.as_tensor(expose(cupy.empty((0, 3)))).is_cuda

    @pytest.mark.parametrize("kind", ["legacy", "per thread", "own"])
    def test_streams_are_ordered_both_ways(self, cupy, expose, kind):
        streams = cupy.cuda.Stream
        theirs = {"legacy": streams.null, "per thread": streams.ptds}.get(kind)
        size, delay = 1 << 20, 10**8
        with theirs or streams(non_blocking=True) as stream, torch.cuda.stream(torch.cuda.Stream()):
            # The first round loads the kernels, which waits for the device and so hides races.
            for value in (1, 2):
                x, out = cupy.zeros(size, cupy.int32), cupy.zeros(size, cupy.int32)
                with torch.cuda.stream(
                    torch.cuda.ExternalStream(stream.ptr)
                    if stream.ptr
                    else torch.cuda.default_stream()
                ):
                    torch.cuda._sleep(delay)
                x.fill(value)
                runs = rle.encode(expose(x))
                assert runs.values.tolist() == [value]
                torch.cuda._sleep(delay)
                rle.decode(runs, out=expose(out), check=False)
                assert int(out.sum()) == value * size


@pytest.mark.gpu_only
def test_a_view_outlives_its_cupy_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros(4096, cupy.int32)
        view = rle.as_tensor(x)
    torch.cuda._sleep(10**8)
    view.fill_(3)
    del view
    assert torch.cuda.current_stream().query()
    assert int(x.sum()) == 3 * 4096
