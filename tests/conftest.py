import pytest
import torch
from hypothesis import HealthCheck, settings

from rle import _library

INSTRUCTION_SETS = ["portable", "avx2", "avx512"]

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


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Each back end."""
    return _usable_device(request.param)


@pytest.fixture(params=[*INSTRUCTION_SETS, "cuda"])
def kernel_device(request):
    """Each set of kernels: the CPU once for each instruction set, and CUDA."""
    if request.param == "cuda":
        yield _usable_device("cuda")
        return
    before = _library.instruction_set()
    try:
        _library.use_instruction_set(request.param)
    except ValueError:
        pytest.skip(f"this processor has no {request.param}")
    assert _library.instruction_set() == request.param
    yield torch.device("cpu")
    _library.use_instruction_set(before)


@pytest.fixture(params=[1, 2, 7], ids="{}threads".format)
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def _usable_device(name):
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return torch.empty(0, device=name).device
