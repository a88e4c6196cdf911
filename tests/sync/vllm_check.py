"""The engine for vLLM beside vLLM's own `load_weights`, on the CPU. `make vllm-check` runs this.

Each rank builds two of vLLM's models. One takes its weights from a folder through the engine, and
the other loads the trainer's whole tensors. No forward pass runs.
"""

import importlib
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import Group, on_every_rank

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    CUDA_VISIBLE_DEVICES="",
    VLLM_NO_USAGE_STATS="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
)

SIZES = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2, "head_dim": 32}
SIZES |= {"vocab_size": 150, "num_attention_heads": 4, "max_position_embeddings": 64}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
MODELS = {
    # At two ranks, its one key head is replicated. Both vocabularies are padded.
    "Llama": ("llama", {"num_key_value_heads": 1, "tie_word_embeddings": True}),
    "Qwen3Moe": ("qwen3_moe", {"num_key_value_heads": 2, **EXPERTS}),
}


@pytest.fixture(scope="module", params=[1, 2], ids=["TP 1", "TP 2"])
def group(request):
    yield (group := Group("gloo", request.param))
    group.stop()


def configured(rank, name, path):
    from vllm import ModelRegistry, distributed
    from vllm import config as configs

    architecture = f"{name}ForCausalLM"
    module = importlib.import_module(f"vllm.model_executor.models.{MODELS[name][0]}")
    # Otherwise each rank would start a slow subprocess to look at the class.
    ModelRegistry.register_model(architecture, getattr(module, architecture))
    config = configs.VllmConfig(
        model_config=configs.ModelConfig(
            path, dtype="bfloat16", skip_tokenizer_init=True, enforce_eager=True
        ),
        parallel_config=configs.ParallelConfig(tensor_parallel_size=rank.world_size),
        weight_transfer_config=configs.WeightTransferConfig(backend="rle"),
    )
    with configs.set_current_vllm_config(config):
        store = Path(path, "store").as_uri()
        distributed.init_distributed_environment(
            rank.world_size, rank.index, store, rank.index, "gloo"
        )
        distributed.destroy_model_parallel()  # A mixture of experts needs groups of its own.
        distributed.initialize_model_parallel(rank.world_size)
    return config


def empty_model(config):
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    config.compilation_config.static_forward_context.clear()  # It knows the last model's layers.
    with set_default_torch_dtype(torch.bfloat16):
        model = initialize_model(config)
    for x in model.parameters():
        x.data.zero_()
    return model


@pytest.mark.parametrize(
    ("mode", "names"), [("direct", "module"), ("direct", "checkpoint"), ("layerwise", "checkpoint")]
)
@pytest.mark.parametrize("name", MODELS)
@on_every_rank
def test_the_engine_loads_what_load_weights_does(rank, name, mode, names):
    import transformers
    from safetensors.torch import load_file
    from vllm.config import set_current_vllm_config
    from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
    from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod
    from vllm.model_executor.model_loader import reload
    from vllm.model_executor.model_loader.reload.direct import record_checkpoint_layout

    import rle.sync.vllm

    torch.manual_seed(0)
    settings = getattr(transformers, f"{name}Config")(**SIZES, **MODELS[name][1])
    trainer = getattr(transformers, f"{name}ForCausalLM")(settings)
    with tempfile.TemporaryDirectory() as own:
        dist.broadcast_object_list(paths := [own], 0)
        trainer.save_pretrained(path := paths[0], is_main_process=rank.index == 0)
        dist.barrier()
        config, folder = configured(rank, name, path), rle.sync.Folder(Path(path, "steps"))
        # A module of transformers fuses its experts, and its checkpoint has them one by one.
        state = trainer.state_dict()
        if names == "checkpoint":
            state = {
                key: x.clone() for key, x in load_file(Path(path, "model.safetensors")).items()
            }
        sender = rle.sync.Sender(state, torch.bfloat16, bucket_bytes=50_000)
        # Repacking the experts takes a kernel that only vLLM's build for CPUs has.
        no_repacking = mock.patch.object(UnquantizedFusedMoEMethod, "process_weights_after_loading")
        with set_current_vllm_config(config), no_repacking:
            worker, reference = empty_model(config), empty_model(config)
            (
                record_checkpoint_layout
                if mode == "direct"
                else reload.record_metadata_for_reloading
            )(worker)
            engine = WeightTransferEngineFactory.create_engine(
                config.weight_transfer_config, config, torch.device("cpu"), worker
            )
            engine.init_transfer_engine(
                engine.parse_init_info({"folder": str(Path(path, "steps"))})
            )
            for step in range(3):
                for x in state.values():
                    x += torch.rand_like(x) < 0.02
                if rank.index == 0:
                    folder.write(sender.step() if step else sender.keyframe())
                dist.barrier()
                engine.start_weight_update()
                engine.receive_weights(engine.parse_update_info({"step": step}))
                engine.finish_weight_update()
                reference.load_weights((k, x.bfloat16()) for k, x in state.items())
                pairs = zip(worker.named_parameters(), reference.parameters(), strict=True)
                for (key, found), wanted in pairs:
                    assert wanted.any(), key
                    assert found.view(torch.int16).equal(wanted.view(torch.int16)), key
        dist.barrier()
