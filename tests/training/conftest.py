import pytest
import torch
from ranks import Group


@pytest.fixture(scope="session")
def groups_by_kind():
    """All files share these. A group starts its processes when it is first used."""
    groups = {2: Group("gloo", 2), 3: Group("gloo", 3)}
    groups["nccl"] = Group("nccl", min(torch.cuda.device_count(), 3))
    yield groups
    for each in groups.values():
        each.stop()


@pytest.fixture(
    params=[2, 3, pytest.param("nccl", marks=pytest.mark.gpu_only)],
    ids=["2 on gloo", "3 on gloo", "nccl"],
)
def group(request, groups_by_kind):
    """Every scenario runs on gloo, and on NCCL if there is a GPU."""
    return groups_by_kind[request.param]
