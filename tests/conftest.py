import gc
import os
import platform
import zlib

import emulation
import pytest
import torch
from hypothesis import HealthCheck, settings

from rle import _native

INSTRUCTION_SETS = [
    "portable",
    *(["neon"] if platform.machine() == "aarch64" else ["avx2", "avx512"]),
]

# Inductor's own loops are not under test. Probing for vector instructions, compiling ATen's vector
# headers and starting a pool of compilers take longer than the tests that use it.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    # These fixtures only set modes, which may well hold for all examples.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--emulated",
        action="store_true",
        help="run the tests that take a device, once each, through the emulated CUDA kernels",
    )
    parser.addoption(
        "--emulator-seed", type=int, default=0, help="varies the order of blocks, warps and lanes"
    )
    parser.addoption(
        "--require-kernels",
        action="store_true",
        help="with --emulated, fail if the tests leave an instance of a CUDA kernel unlaunched",
    )
    parser.addoption(
        "--require-gpu",
        action="store_true",
        help="fail the tests that would skip for want of a GPU",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels: given to each test that takes a device")
    if config.option.emulated:
        emulation.library()
    _native.use_threads_eagerly(True)  # Few inputs here are big enough otherwise.
    gc.set_threshold(50_000)  # By default, collecting takes a fifth of the time of tracing tests.


def pytest_collection_finish():
    gc.freeze()  # The modules and the tests live to the end, so the collector need not scan them.


def pytest_generate_tests(metafunc):
    cuda = pytest.param("cuda", marks=pytest.mark.gpu_only)
    if metafunc.definition.get_closest_marker("gpu_only"):
        devices, kernel_devices, thread_counts = [cuda], [cuda], [2]
    elif metafunc.config.option.emulated:
        devices, kernel_devices, thread_counts = ["emulated"], ["emulated"], [2]
    else:
        devices, kernel_devices, thread_counts = ["cpu", cuda], [*INSTRUCTION_SETS, cuda], [1, 2, 7]
    wanted = set(metafunc.fixturenames)
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0]
        wanted -= set(names.replace(",", " ").split() if isinstance(names, str) else names)
    if "device" in wanted:
        metafunc.parametrize("device", devices, indirect=True)
    if "kernel_device" in wanted:
        metafunc.parametrize("kernel_device", kernel_devices, indirect=True)
    if "threads" in wanted:
        metafunc.parametrize("threads", thread_counts, indirect=True, ids="{}threads".format)


@pytest.hookimpl(tryfirst=True)  # Before -m looks at the markers.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if {"device", "kernel_device", "emulator"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("kernels")

    def belongs(item):
        if not config.option.emulated:
            return "emulator" not in getattr(item, "fixturenames", ())
        markers = {marker.name for marker in item.iter_markers()}
        return "kernels" in markers and not markers & {"large", "gpu_only"}

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = filter(belongs, items)


@pytest.fixture(scope="session", autouse=True)
def _every_kernel_is_launched(request):
    yield
    if request.config.option.require_kernels and (kernels := emulation.unlaunched_kernels()):
        pytest.fail("\n".join(["no test launched these kernels:", *kernels]), pytrace=False)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu_only") and not torch.cuda.is_available():
        (pytest.fail if item.config.option.require_gpu else pytest.skip)("no GPU")


@pytest.fixture
def device(request):
    """Each back end."""
    return _device_for(request)


@pytest.fixture
def kernel_device(request):
    """Each set of kernels: the CPU once for each instruction set, and CUDA."""
    if request.param not in INSTRUCTION_SETS:
        yield _device_for(request)
        return
    before = _native.instruction_set()
    try:
        _native.use_instruction_set(request.param)
    except ValueError:
        pytest.skip(f"this processor has no {request.param}")
    assert _native.instruction_set() == request.param
    yield torch.device("cpu")
    _native.use_instruction_set(before)


@pytest.fixture
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.fixture
def emulator(request):
    """The emulator's library. A test that takes this runs only with --emulated."""
    library = emulation.library()
    # Seeded by the test's name, so that a failure comes back when the test runs alone.
    name = f"{request.node.name} {request.config.option.emulator_seed}"
    library.rle_emulator_seed(zlib.crc32(name.encode()))
    yield library
    fault = emulation.take_fault()
    assert not fault, f"the emulator found {fault}"


@pytest.fixture
def device_work(emulator):
    """`with device_work() as work:` counts work.launches, work.waits and work.uploads."""
    return emulation.count_work


def _device_for(request):
    if request.param == "emulated":
        request.getfixturevalue("emulator")
        return torch.device("cpu")
    return torch.empty(0, device=request.param).device
