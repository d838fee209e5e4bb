import pytest

from tests.architectures import servers as s
from tests.architectures.servers import GEMM, LLAMA, PLAIN_GEMM, decode, forward, renamed, total
from tracelens_graph.architectures.config import Config
from tracelens_graph.architectures.families import read_family

X, WEIGHTS, OUT = 8 * 1408, 1408 * 512, 8 * 512  # the elements of down_proj
FP8 = {"quant_method": "fp8"}
INT4_GROUPS = {"weights": {"num_bits": 4, "type": "int", "group_size": 128}, "input_activations": None}
QUARK_FP8 = {"dtype": "fp8_e4m3", "qscheme": "per_tensor", "mx_element_dtype": None}
QUARK_FP4 = {"dtype": "fp4", "qscheme": "per_group", "group_size": 32, "scale_format": "e8m0", "scale_type": "float"}


def quark(weight, inputs, **layers):
    everywhere = {"weight": weight, "input_tensors": inputs}
    return {"quant_method": "quark", "global_quant_config": everywhere, "layer_quant_config": layers}


@pytest.mark.parametrize(
    ("quantization", "name", "x_bytes", "weight_bytes"),
    [
        (None, PLAIN_GEMM, 2, 2),
        (FP8, PLAIN_GEMM, 1, 1),
        ({**FP8, "weight_block_size": [128, 128]}, PLAIN_GEMM, 1, 1 + 4 / 128**2),
        (FP8, "marlin_gemm_kernel", 2, 1),
        (FP8, GEMM, 2, 2),  # the name shows bf16
        (None, "w8a8_fp8_matmul", 1, 1),  # quantised by the server
        ({**FP8, "ignored_layers": ["down_proj"]}, PLAIN_GEMM, 2, 2),
        ({**FP8, "ignore": ["re:.*mlp.*"]}, PLAIN_GEMM, 2, 2),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, PLAIN_GEMM, 2, 1 / 2 + 2.5 / 128),
        ({"quant_method": "GPTQ", "bits": 8, "group_size": -1}, PLAIN_GEMM, 2, 1),
        ({"quant_method": "compressed-tensors", "config_groups": {"a": INT4_GROUPS}}, PLAIN_GEMM, 2, 1 / 2 + 2 / 128),
        ({"quant_algo": "NVFP4"}, PLAIN_GEMM, 1 / 2 + 1 / 16, 1 / 2 + 1 / 16),
        (quark(QUARK_FP8, QUARK_FP8), PLAIN_GEMM, 1, 1),
        (quark(QUARK_FP8, None), PLAIN_GEMM, 2, 1),
        (quark(QUARK_FP4, QUARK_FP4), PLAIN_GEMM, 1 / 2 + 1 / 32, 1 / 2 + 1 / 32),
        (quark(QUARK_FP4, QUARK_FP4, **{"*down_proj": {"weight": QUARK_FP8}}), PLAIN_GEMM, 2, 1),
        ({**quark(QUARK_FP8, QUARK_FP8), "exclude": ["*mlp*"]}, PLAIN_GEMM, 2, 2),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, PLAIN_GEMM, 2, 1 / 2 + 4 / 64),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True, "load_in_4bit": False}, PLAIN_GEMM, 1, 1),
    ],
)
def test_quantised_weights(tmp_path, quantization, name, x_bytes, weight_bytes):
    report = decode(tmp_path, {**LLAMA, "quantization_config": quantization}, renamed(forward(), GEMM, name))
    assert total(report, "down_proj", "bytes") == pytest.approx(4 * (X * x_bytes + WEIGHTS * weight_bytes + OUT * 2))


def test_the_lm_head_and_excluded_layers_keep_their_dtype(tmp_path):
    config = {**LLAMA, "quantization_config": {**FP8, "modules_to_not_convert": ["model.layers.0.mlp"]}}
    report = decode(tmp_path, config, renamed(forward(), GEMM, PLAIN_GEMM))
    assert total(report, "down_proj", "bytes") == (2 + 3) * (X + WEIGHTS) + 4 * 2 * OUT
    assert total(report, "lm_head", "bytes") == 2 * (8 * 512 + 512 * 10000 + 8 * 10000)


def test_an_unknown_format_gives_shapes_but_no_roofline(tmp_path):
    config = {**LLAMA, "quantization_config": {"quant_method": "aqlm"}}
    report = decode(tmp_path, config, renamed(forward(), GEMM, PLAIN_GEMM))
    row = report.ops[report.ops.role == "down_proj"]
    assert s.gemms(report)["down_proj"] == (8, 512, 1408)
    assert row.bytes.isna().all()
    assert "quantization_config" in row.why_no_roofline.item()


@pytest.mark.parametrize(
    ("dtype", "name", "expected", "is_assumed"),
    [
        (None, "Cijk_Alik_Bljk_HHS_BH_MT64x32x128", "c10::Half", False),
        ("float32", GEMM, "c10::BFloat16", False),
        ("float16", PLAIN_GEMM, "c10::Half", False),
        (None, PLAIN_GEMM, "c10::BFloat16", True),
    ],
)
def test_the_dtype_comes_from_kernels_then_the_config_then_an_assumption(tmp_path, dtype, name, expected, is_assumed):
    report = decode(tmp_path, {**LLAMA, "torch_dtype": dtype}, renamed(forward(), GEMM, name))
    assert report.ops["dtypes"][report.ops.role == "o_proj"].item() == f'["{expected}", "{expected}"]'
    assert ("bf16 assumed" in s.assumptions(report, "o_proj")) == is_assumed


@pytest.mark.parametrize(
    ("option", "name", "quantization", "size", "is_assumed"),
    [
        (None, s.ATTENTION, None, 2, True),
        ("fp8", s.ATTENTION, None, 1, False),
        ("FP8_e4m3", s.ATTENTION, None, 1, False),
        ("auto", "paged_attention_kernel<(vllm::Fp8KVCacheDataType)1>", None, 1, False),
        (None, "paged_attention_kernel<(vllm::Fp8KVCacheDataType)0>", None, 2, False),
        (None, s.ATTENTION, {**FP8, "kv_cache_scheme": {"num_bits": 8, "type": "float"}}, 1, True),
    ],
)
def test_kv_dtype(tmp_path, option, name, quantization, size, is_assumed):
    config, kernels = {**LLAMA, "quantization_config": quantization}, renamed(forward(), s.ATTENTION, name)
    report = decode(tmp_path, config, kernels, kv_dtype=option, context_length=1000)
    assert total(report, "attention", "bytes") == 4 * (8 * 1000 * 2 * 2 * 64 * size + 2 * 8 * 8 * 64 * 2)
    assert ("KV cache" in s.assumptions(report, "attention")) == is_assumed


MXFP4, NVFP4, MXFP8, BLOCKS = 1 / 2 + 1 / 32, 1 / 2 + 1 / 16, 1 + 1 / 32, 1 + 4 / 128**2
MIXED = {"model.layers.*.self_attn.o_proj": {"quant_algo": "FP8"}, "experts": {"quant_algo": "NVFP4"}}
BY_EXPERT = {f"model.layers.{layer}.block_sparse_moe.experts.0.w2": {"quant_algo": "NVFP4"} for layer in range(4)}
FLOATS = {"type": "float", "num_bits": 8}
BY_TARGET = {
    "a": {"targets": ["re:.*experts.*"], **INT4_GROUPS},
    "b": {"targets": ["Linear"], "weights": FLOATS, "input_activations": FLOATS},
}


def bytes_per_weight(report):
    """Of o_proj and of the experts, from a batch of one token whose activations are negligible."""
    return (
        total(report, "o_proj", "bytes") / (4 * 4096 * 4096),
        total(report, "experts_down", "bytes") / (4 * 2 * 4096 * 4096),
    )


def one_token(folder, **fields):
    config = {**s.MIXTRAL, "hidden_size": 4096, "intermediate_size": 4096, **fields}
    kernels = renamed(renamed(forward(blocks=[s.ROUTED] * 4), GEMM, (PLAIN_GEMM, 999)), s.EXPERTS, (s.EXPERTS, 999))
    return decode(folder, config, kernels, requests=1)


@pytest.mark.parametrize(
    ("quantization", "expected"),
    [
        ({"quant_method": "mxfp4"}, (2, MXFP4)),
        ({**FP8, "store_dtype": "mxfp4", "weight_block_size": [128, 128]}, (BLOCKS, MXFP4)),
        ({"quant_method": "mxfp8"}, (MXFP8, MXFP8)),
        ({"quant_method": "w4afp8"}, (BLOCKS, 1 / 2 + 2 / 128)),
        ({"quant_method": "modelopt_fp4"}, (NVFP4, NVFP4)),
        ({"quant_method": "modelopt_fp8"}, (1, 1)),
        ({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": MIXED}, (1, NVFP4)),
        ({"quant_method": "compressed-tensors", "config_groups": BY_TARGET}, (1, 1 / 2 + 2 / 128)),
        ({"quant_algo": "MIXED_PRECISION", "quantized_layers": BY_EXPERT}, (2, NVFP4)),
        ({**FP8, "weight_block_size": [128, 128], "moe_quant_algo": "NVFP4", "ignore": ["*attn*"]}, (BLOCKS, NVFP4)),
    ],
)
def test_experts_and_projections_may_have_different_formats(tmp_path, quantization, expected):
    assert bytes_per_weight(one_token(tmp_path, quantization_config=quantization)) == pytest.approx(expected, 0.003)


def test_modelopts_file_beside_the_config(tmp_path):
    own = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "exclude_modules": ["model.layers.*.self_attn*"]}
    s.write_json(tmp_path / "hf_quant_config.json", {"producer": {"name": "modelopt"}, "quantization": own})
    report = one_token(tmp_path)
    assert bytes_per_weight(report) == pytest.approx((2, NVFP4), 0.003)
    assert "cache in fp8" in s.assumptions(report, "kv_cache_write")


@pytest.mark.parametrize(("model_type", "experts"), [("deepseek_v4", "mxfp4"), ("deepseek_ref", "fp8")])
def test_deepseek_v4s_experts_where_the_config_does_not_name_their_dtype(tmp_path, model_type, experts):
    config = {**s.DEEPSEEK, "model_type": model_type, "architectures": ["DeepseekV4ForCausalLM"], "head_dim": 128}
    config |= {"o_groups": 2, "o_lora_rank": 96, "sliding_window": 50, "compress_ratios": [0] * 4}
    path = s.write_json(tmp_path / "config.json", {**config, "quantization_config": FP8})
    model = read_family(Config.read(path), {})
    assert model.quantization.scheme_of("layers.0.ffn.experts.0.down_proj").weights == experts
