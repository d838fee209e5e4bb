"""The layer and part of each event, and the tables that sum them up."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from tests.cases import case_folder, read_json, write_json
from tests.parts.decoders import ATTENTION, dense, forward, in_pieces, launched, sparse, steps
from tests.reports import case_report, quietly, report_of, rocm_replay
from tracelens_graph import compare
from tracelens_graph.architectures.roles import PARTS, Roles
from tracelens_graph.render.summary import split_lines

LAYERS = [dense(), sparse(), dense(), sparse()]
SERVERS = ["vllm_qwen3_moe_own", "vllm_llama_breakable_recorded", "vllm_gpt_oss_stock", "vllm_granite_hybrid_stock"]
SERVERS += ["vllm_llama_eagle_recorded", "sglang_llama_eagle_own", "sglang_qwen3_moe_recorded"]


@pytest.mark.parametrize("launch", [rocm_replay, in_pieces, launched])
def test_parts_and_layers_are_the_same_however_a_step_is_launched(tmp_path, launch):
    report = report_of(tmp_path, steps([forward(LAYERS)] * 2, launch))
    times = {"attention": 320, "experts": 320, "mlp": 320, "lm_head": 104, "sampling": 12, "input": 8}
    assert dict(zip(report.parts.part, report.parts.time_us, strict=True)) == times
    assert report.events.groupby("layer").duration_us.sum().to_dict() == {0: 240, 1: 240, 2: 240, 3: 240}


def test_replays_with_no_steps_each_count_from_the_first_layer(tmp_path):
    kernels = forward(LAYERS)[1:-1]  # no embedding or sampler parts them
    events = report_of(tmp_path, [*rocm_replay(1, 0, kernels), *rocm_replay(2, 1000, kernels)]).events
    assert events.layer[events.kernel == ATTENTION].tolist() == [0, 1, 2, 3] * 2


def test_a_step_that_lost_a_layer_has_parts_but_no_layers(tmp_path):
    events = report_of(tmp_path, steps([forward(LAYERS), forward(LAYERS[1:]), forward(LAYERS)], launched)).events
    assert events.groupby("step").layer.nunique().tolist() == [4, 0, 4]
    assert events.part.notna().all()


def test_a_vision_encoder_before_the_decoder_is_not_counted(tmp_path):
    with_image = [*dense() * 6, *dense()[4:], *forward(LAYERS)]  # the last MLP projects to the decoder's width
    events = report_of(tmp_path, steps([with_image], launched)).events
    assert events.part[:52].isna().all()
    assert events.layer[events.kernel == ATTENTION].fillna(-1).tolist() == [-1] * 6 + [0, 1, 2, 3]


def test_the_layers_table_has_one_true_layer_of_each_kind(tmp_path):
    layers = report_of(tmp_path, steps([forward([dense(), sparse(60), dense(), sparse(80), sparse(70)])])).layers
    kinds = layers.groupby(["kind", "layer_numbers", "layers"])
    assert kinds.mean_us.agg(list).to_dict() == {
        (0, "0, 2", 2): [2, 10, 20, 8, 2, 45, 3, 30],
        (1, "1, 3-4", 3): [2, 10, 20, 8, 2, 8, 70],
    }
    assert layers.part[layers.kind == 1].tolist() == ["attention"] * 4 + ["experts"] * 3
    assert kinds.layer_percent.sum().tolist() == pytest.approx([100, 100])


def test_a_piece_of_a_layer_is_not_shown_as_one(tmp_path):
    assert report_of(tmp_path, steps([forward(LAYERS)] * 2, in_pieces)).layers.empty


@pytest.mark.parametrize("name", SERVERS)
def test_the_kernels_order_agrees_with_the_config(name):
    folder = case_folder(name)
    analysis = quietly(folder, model_config=folder)._tables.analysis
    roles, alone = analysis.roles, replace(analysis, roles=Roles.none(len(analysis.trace.gpu))).places
    has_role = roles.of_event != -1
    assert has_role.sum() > 200
    assert np.array_equal(alone.part[has_role], roles.part[has_role])
    assert np.array_equal(alone.layer[has_role], roles.layer[has_role])


def test_a_config_that_disagrees_replaces_the_pass():
    folder = case_folder("vllm_gpt_oss_stock")
    analysis = quietly(folder, model_config=folder)._tables.analysis
    layer = np.where(analysis.roles.layer == -1, -1, analysis.roles.layer + 10)
    places = replace(analysis, roles=replace(analysis.roles, layer=layer)).places
    assert set(places.layer[analysis.roles.part == PARTS.index("experts")].tolist()) == {10, 11, 12, 13}
    assert np.array_equal(places.layer[layer != -1], layer[layer != -1])


def test_a_config_gives_no_layer_to_events_that_may_be_other_nodes():
    folder = case_folder("vllm_gpt_oss_stock")
    analysis = quietly(folder, model_config=folder)._tables.analysis
    is_vague = analysis.replays.of_event == 0
    roles = replace(analysis.roles, layer=np.where(is_vague & (analysis.roles.layer != -1), 9, analysis.roles.layer))
    places = replace(analysis, roles=roles, replays=dataclasses.replace(analysis.replays, backfilled=is_vague)).places
    assert set(places.layer[is_vague].tolist()) - {-1} == {0, 1, 2, 3}  # from the kernels' order


def test_a_parts_flops_are_its_projections():
    folder = case_folder("vllm_llama_breakable_recorded")
    config, report = read_json(folder / "config.json"), quietly(folder, phase="decode")
    tokens, hidden = report.steps.padded_tokens.sum(), config["hidden_size"]
    mlp = 2 * tokens * 3 * hidden * config["intermediate_size"] * config["num_hidden_layers"]
    head = 2 * report.steps.requests.sum() * hidden * config["vocab_size"]
    flops = report.parts.set_index("part").flops
    assert (flops["mlp"], flops["lm_head"]) == pytest.approx((mlp, head), rel=0.01)


@pytest.mark.parametrize("options", [{}, {"kernels": "*nvjet*"}, {"steps": "5-6"}], ids=str)
def test_the_parts_add_up_to_the_ops(options):
    report = quietly(case_folder("vllm_qwen3_moe_own"), **options)
    columns = ["launches", "time_us", "time_percent", "flops", "bytes", "roofline_time_us", "recoverable_us"]
    assert report.parts[columns].sum().tolist() == pytest.approx(report.ops[columns].sum().tolist())


def test_a_draft_model_has_its_own_layers():
    report = case_report("vllm_llama_eagle_recorded")
    phase = report.events.step.map(report.steps.set_index("step").phase)
    assert report.events.groupby(phase).layer.max()[["draft", "verify"]].tolist() == [0, 3]


def test_an_unmarked_draft_models_products_are_not_the_targets_input(tmp_path):
    case = case_folder("sglang_llama_eagle_own")
    document = read_json(case / "replay.json.gz")
    document["traceEvents"] = [each for each in document["traceEvents"] if "annotation" not in each.get("cat", "")]
    events = quietly(write_json(tmp_path / "trace.json", document), model_config=case).events
    marked = case_report("sglang_llama_eagle_own").events
    in_layers = (marked.layer.notna() & (marked.category == "GEMM")).to_numpy()
    assert events.kernel.tolist() == marked.kernel.tolist() and in_layers.sum() > 100
    assert set(events.part[in_layers].dropna()) == {"attention", "mlp"}


def test_the_summary_and_the_files_show_the_parts(tmp_path):
    report = report_of(tmp_path, steps([forward([dense()] * 4)]))  # 542 us
    assert split_lines(report._tables) == ["Decode by part: mlp 59%, attention 30%, lm_head 10%, sampling 1%, input 1%"]
    report.write(tmp_path / "out", formats=["md", "json", "csv"])
    assert "| decode | mlp | 320.0 us | 59.0% |" in (tmp_path / "out/report.md").read_text()
    assert read_json(tmp_path / "out/report.json")["tables"]["parts"][0]["time_us"] == 320
    assert '"decode","mlp",16,320.0' in (tmp_path / "out/parts.csv").read_text()


def test_compare_names_the_part_that_changed_though_its_kernel_is_shared(tmp_path):
    before = report_of(tmp_path, steps([forward([dense()] * 4)] * 2))
    after = report_of(tmp_path, steps([forward([dense(down_us=35)] * 4)] * 3))
    parts = compare(before, after).parts
    assert parts[["part", "before_us", "after_us"]].iloc[0].tolist() == ["mlp", 320, 340]
    assert parts.delta_us.sum() == 20


def test_compare_has_no_parts_where_one_run_has_none(tmp_path):
    placed = report_of(tmp_path, steps([forward(LAYERS)]))
    assert compare(placed, report_of(tmp_path, steps([[("mystery", 500)]]))).parts.empty
