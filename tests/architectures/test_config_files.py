import json

import pytest

from tests.architectures import servers as s
from tests.architectures.servers import DEEPSEEK, LLAMA, MIXTRAL, QWEN3
from tests.builders import write_trace
from tests.reports import quietly
from tracelens_graph import TraceError

TEXT = json.dumps(LLAMA, indent=2)
UPPER = {key.upper(): value for key, value in LLAMA.items()}


def without(config, key):
    return {name: value for name, value in config.items() if name != key}


def analyze_with(folder, content, **options):
    (folder / "config.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    trace = write_trace(folder / "trace.json", s.step_events([("step[DECODE bs=8]", s.forward())]))
    return quietly(trace, **{"model_config": folder, **options})


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        json.dumps({**LLAMA, "_name_or_path": "C:\\Zoë"}, ensure_ascii=False).encode("cp1252"),
        UPPER,
        {**LLAMA, "model_type": " Llama", "hidden_size": "512", "vocab_size": 10000.0, "head_dim": None},
        {**without(LLAMA, "model_type"), "architectures": ["LlamaForCausalLM"]},
        {"model_type": "mistral3", "hidden_size": 64, "vision_config": {"hidden_size": 96}, "text_config": LLAMA},
        {"Model_Type": "llava", "Text_Config": UPPER},
        {**LLAMA, "rope_scaling": {"factor": float("inf")}},
    ],
    ids=range(10),
)
def test_files_as_people_save_them(tmp_path, content):
    found = s.gemms(analyze_with(tmp_path, content))
    assert (found["qkv_proj"], found["lm_head"]) == ((8, 768, 512), (8, 10000, 512))


def test_a_nested_model_keeps_the_quantisation_at_the_top(tmp_path):
    config = {"model_type": "mistral3", "text_config": LLAMA, "quantization_config": {"Quant_Method": "FP8"}}
    report = s.decode(tmp_path, config, s.renamed(s.forward(), s.GEMM, s.PLAIN_GEMM))
    assert s.total(report, "o_proj", "bytes") == 4 * (8 * 512 + 512 * 512 + 2 * 8 * 512)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (TEXT[:-9].encode(), "not valid JSON"),
        (b"[1]", "found a list"),
        ({"temperature": 0.7}, "'model_type' is missing"),
        ({"model_type": "mamba", "hidden_size": 512}, "unknown architecture 'mamba'.*'num_attention_heads'"),
        (without(LLAMA, "intermediate_size"), "'intermediate_size' is missing"),
        (without(QWEN3, "head_dim"), "'head_dim' is missing"),
        (without(MIXTRAL, "num_key_value_heads"), "'num_key_value_heads' is missing"),
        (without(MIXTRAL, "num_local_experts"), "number of experts is missing"),
        (without(DEEPSEEK, "kv_lora_rank"), "'kv_lora_rank' is missing"),
        ({**LLAMA, "hidden_size": -1}, "'hidden_size' is -1"),
        ({**LLAMA, "hidden_size": True}, "'hidden_size' is True"),
        ({**LLAMA, "vocab_size": "10.000"}, "'vocab_size' is '10.000'"),
        ({**LLAMA, "num_hidden_layers": 10**9}, "'num_hidden_layers' is 1000000000"),
        ({**LLAMA, "attention_bias": "perhaps"}, "'attention_bias' is 'perhaps'"),
        ({**MIXTRAL, "num_experts_per_tok": 9}, "'num_experts_per_tok' is 9"),
        ({**s.QWEN3_MOE, "mlp_only_layers": ["first"]}, "'mlp_only_layers' is"),
        ({**LLAMA, "layer_types": ["linear_attention"] * 4}, "'linear_attention'"),
        ({**LLAMA, "layer_types": ["full_attention"]}, "'layer_types' has 1 entries"),
        ({**LLAMA, "text_config": "llama"}, "'text_config' is 'llama'"),
        ({**LLAMA, "quantization_config": {"quant_method": "fp8", "ignore": ["re:("]}}, "not a valid pattern"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_names_itself_and_the_key(tmp_path, content, cause):
    with pytest.raises(TraceError, match=f"config.json: .*{cause}"):
        analyze_with(tmp_path, content)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tensor_parallel": 3}, "do not split over 3"),
        ({"expert_parallel": 2}, "has no experts to split"),
        ({"tokens": 0}, "tokens: 0 is not a positive"),
        ({"kv_dtype": "tiny"}, "kv_dtype: 'tiny'"),
        ({"model_config": None, "tokens": 8}, "needs model_config"),
        ({"model_config": LLAMA}, "not a dict"),
        ({"model_config": "no/such/folder"}, "no/such/folder"),
    ],
)
def test_wrong_options(tmp_path, options, cause):
    with pytest.raises(TraceError, match=cause):
        analyze_with(tmp_path, LLAMA, **options)
