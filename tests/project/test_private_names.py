"""rle/_torch.py holds every private name of torch, and rle survives the loss of each."""

import json
import re
from pathlib import Path

from samples import run_python

import rle

PACKAGE = Path(rle.__file__).parent

# Torch is imported once. For each name, a fork imports rle as if torch lacked it, and uses it.
PROGRAM = """
import json, os, pkgutil, sys
import numpy, torch, torch._dynamo

def gradient(x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(rle.decode(rle.encode_batch([x]))[0], x, x)[0]

def delta(x):
    old = {"w": torch.zeros_like(x)}
    return rle.patch_state_dict_(old, rle.diff_state_dict({"w": x}, old))["w"]

def sync(x):
    worker = torch.nn.ParameterDict({"w": torch.zeros_like(x)})
    rle.sync.Receiver(worker).apply_(next(rle.sync.Sender({"w": x}).keyframe()))
    return worker["w"]

def saved(x):
    weight = torch.ones(2**16, 4, requires_grad=True)
    with rle.compress_saved_tensors():
        loss = (weight * x.repeat(2**16, 1)).sum()
    return torch.autograd.grad(loss, weight)[0][0]

def forward(x):
    with torch.autograd.forward_ad.dual_level():
        dual = rle.decode(rle.encode(torch.autograd.forward_ad.make_dual(x, x)))
        return torch.autograd.forward_ad.unpack_dual(dual).tangent

FEATURES = {
    "calls": lambda x: rle.decode(rle.encode_sparse(rle.decompress(rle.compress(x)), capacity=4)),
    "masks": lambda x: rle.coco.Masks.from_dense(x.view(1, 2, 2)).to_dense().flatten() * x,
    "coo": lambda x: rle.encode_sparse(x).to_sparse_coo().to_dense(),
    "gradient": gradient, "forward": forward, "delta": delta, "sync": sync, "saved": saved,
    "func": lambda x: torch.func.vjp(lambda x: rle.decode(rle.encode(x)), x)[1](x)[0],
    "vmap": lambda x: torch.vmap(rle.decode, (0, None))(x[None], torch.ones(4).int())[0],
}

def failures(missing):
    global rle
    resolve, asked = pkgutil.resolve_name, []
    def resolve_name(path):
        asked.append(path)
        return resolve("torch:no_such_name" if path == missing else path)
    pkgutil.resolve_name = resolve_name
    import rle
    x, failed = torch.tensor([0.0, 2, 2, 5]), []
    for name, feature in FEATURES.items():
        try:
            assert feature(x).equal(x), name
        except RuntimeError as error:
            assert missing.replace(":", ".") in str(error), error
            failed.append(name)
    return asked if missing is None else failed

def forked(missing):
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            os.write(writer, json.dumps(failures(missing)).encode())
        except BaseException as error:
            os.write(writer, json.dumps(repr(error)).encode())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as result:
        return json.load(result)

torch.set_num_threads(1)
print(json.dumps({name.rpartition(":")[2]: forked(name) for name in forked(None)}))
"""

# All other names may be missing without harm to any of the features above.
NEEDED_BY = {
    "_C._AutoDispatchBelowAutograd": ["forward", "func"],
    "_C._are_functorch_transforms_active": [
        "calls",
        "masks",
        "coo",
        "gradient",
        "forward",
        "delta",
        "sync",
        "saved",
        "func",
        "vmap",
    ],
    "_C._ExcludeDispatchKeyGuard": ["vmap"],
    "_C._functorch.current_level": ["vmap"],
    "_C._functorch._unwrap_batched": ["vmap"],
    "_C._functorch._add_batch_dim": ["vmap"],
    "tree_map_only": ["vmap"],
    "enable_single_level_autograd_function": ["func"],
    "autograd.function._SingleLevelFunction": ["func"],
    "autograd.forward_ad._set_fwd_grad_enabled": ["forward"],
    "_C._autograd._get_sequence_nr": ["saved"],
    "_C._storage_Use_Count": ["saved"],
    "_is_functional_tensor": ["saved"],
    "Tensor._is_zerotensor": ["saved"],
    "Tensor._version": ["gradient", "saved", "func"],
    "Tensor._base": ["saved"],
    "UntypedStorage._cdata": ["saved"],
    "_C._has_storage": ["sync"],
    "ops.aten._sparse_coo_tensor_unsafe": ["coo"],
}


def test_rle_survives_the_loss_of_each_private_name():
    result = run_python("-W", "ignore", "-c", PROGRAM)
    assert result.returncode == 0, result.stderr
    failures = json.loads(result.stdout)
    assert len(failures) > 30
    assert {name: failed for name, failed in failures.items() if failed} == NEEDED_BY


def test_no_other_file_has_a_private_name():
    imported = r"from torch\S*\._|from torch\S* import .*\b_\w+(?<!_torch_distributed)\b"
    dotted = r"(?<!\w)torch(?!\.ops\.rle)(\.\w+)*\._[A-Za-z]"
    names = r"version|schema|op|base|cdata|local_tensor|ragged_idx|(indices|values)(?=\()"
    attribute = rf"(?<!from )\._({names})\b"
    pattern = re.compile(f"{imported}|{dotted}|(?<!\\.){attribute}")
    offenders = [
        f"{path.relative_to(PACKAGE)}: {line.strip()}"
        for path in PACKAGE.rglob("*.py")
        for line in path.read_text().splitlines()
        if path.name != "_torch.py" and pattern.search(line)
    ]
    assert offenders == []
