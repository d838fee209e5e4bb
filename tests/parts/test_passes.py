"""Each case spells a pass block by block, as `LABEL:KERNELS`, and the reader must find the blocks in the joined word.

A label is a part's letter with the layer's number. The kernels' letters are those of `classify.Role`.
"""

from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracelens_graph.parts.passes import read_passes

LABELS = {"input": "in", "attention": "a", "linear_attention": "l", "mlp": "m", "experts": "e"}
LABELS |= {"lm_head": "head", "sampling": "s", None: "-"}


def word_of(blocks):
    return "".join(block.partition(":")[2] for block in blocks.split())


def read(word, begins=True, serves=True, ends=True):
    labels = ["-"] * len(word)
    for each in read_passes(word, begins=begins, serves=serves, ends=ends):
        for start, end, part, layer in each.spans:
            labels[start:end] = [LABELS[part] + (str(layer) if each.layers and layer >= 0 else "")] * (end - start)
    runs = groupby(zip(labels, word, strict=True), lambda pair: pair[0])
    return " ".join(f"{label}:{''.join(letter for _, letter in run)}" for label, run in runs)


def model(*layers, head="head:NiG s:.S", start="in:..i"):
    numbered = (block.replace(":", f"{number}:") for number, layer in enumerate(layers) for block in layer.split())
    return " ".join([start, *numbered, head]).strip()


DECODERS = {
    "plain": model(*["a:NGRKAhG m:NGaGg"] * 3),
    "one layer": model("a:NGRKAG m:NGaG"),
    "separate projections": model(*["a:NGGGRKAG m:NGaG.G"] * 2),
    "norms of queries and keys": model(*["a:NGNNRKAG m:NGaG"] * 2),
    "activation fused with quantising": model(*["a:NG?KA?G m:NG?G"] * 3),
    "activation fused into a GEMM": model(*["a:NGRKAG m:NGG"] * 3),
    "a norm after each block too": model(*["a:NGNNRKAGN m:NGaGN"] * 3),
    "norms only after the blocks": model(*["a:GNNRKAGN. m:GaGN."] * 3),
    "norms as separate ops": model(*["a:.Z.Z..GGG..AG. m:.Z.Z..GaG.G."] * 2, head="head:.Z.Z..G s:S"),
    "attention and MLP side by side": model(*["a:NGRKAG m:GaG."] * 3),
    "a per-layer gate after the MLP": model(*["a:NGNRKAGN m:NGaGN.Ga.GN."] * 2, start="in:iiGN."),
    "a feed-forward block of one unknown kernel": model(*["a:NGRKAG -:NG?"] * 2),
    "experts that no rule names, with an activation": model(*["a:NGNGKAG e:NGr?a?s"] * 2),
    "a norm inside the MLP": model(*["a:NGRKAG m:NGaNG"] * 2),
    "an MLP of unknown GEMMs": model(*["a:NGRKAG -:N?a?"] * 2),
    "gated attention": model(*["a:NGNRKAaG m:NGaG"] * 2),
    "tensor parallel": model(*["a:NGRKAGC m:NGaGC"] * 2, start="in:iC", head="head:NGD s:S"),
    "all-reduce with the norm fused in": model(
        "a:NGNRKAGC m:GaGC", "a:GNRKAGC m:GaGC", "a:GNRKAGC m:GaGC", head="head:GD s:S"
    ),
    "unnamed norms": model(*["a:?GRKAG m:?GaG"] * 3, head="head:?G s:S"),
    "latent attention": model("a:NGNGNRKGAGG m:NGaG", *["a:NGNGNRKGAGG e:NGrrEaEsGaG"] * 2),
    "latent attention, mixed step": model(*["a:NGNGKGhAK?GhA..hGAhGG m:NGaG"] * 2),
    "sparse attention": model(*["a:NQGNQGGNRKGxhKGAGQG e:NGrEEs"] * 2),
    "an indexer's top-k named like a sampler": model(*["a:NGNGKGxS?GAGG e:NGrEEs"] * 2),
    "a router's top-k named like a sampler": model(*["a:NGRKAG e:NGS.EaE."] * 2),
    "shared experts first": model(*["a:NGRKAG e:NGaGG..GrEaEs"] * 2),
    "shared experts' gate last": model(*["a:NGRKAG e:NGrEaEsGaGG.."] * 2),
    "expert parallel": model(*["a:NGRKAG e:NGrDQEaEDGaGG."] * 2),
    "experts that no rule names": model(*["a:NGRKAG e:NGrr??s"] * 2),
    "experts as a loop of GEMMs": model(*["a:NGRKAG e:NGr.iGaGiiGaGi."] * 2),
    "experts beside a dense MLP with its own norms": model(*["a:NGNRKAGN e:NGaGNNGrNEaEsN.N"] * 2),
    "experts in a narrower space": model(*["a:NGNGRKAGG e:NGGrEaEsNG."] * 3),
    "gated delta and attention": model(*["l:NGGcLLNG e:NGrEaEs"] * 2, "a:NGRKA?G e:NGrEaEs"),
    "Mamba with norms inside": model("l:NGcGNNNGLG m:NGaG", "a:NGKAG e:NGrEaEs", "l:NGcGNNNGLG m:NGaG"),
    "a gate's projections after the recurrence": model(*["l:NGGGcccLGGNG m:NGaG"] * 2),
    "Mamba alone": model(*["l:NGcLNG"] * 3),
    "one block a layer": model("l:NGcLNG", "m:NGaG", "l:NGcLNG", "a:NGKAG", "e:NGrEaEs", "l:NGcLNG", "m:NGaG"),
    "a draft model with no final norm": model("a:GGRKAG m:NGaGg", head="head:.G s:SS"),
    "no sampler on this rank": model(*["a:NGRKAG m:NGaG"] * 2, head="head:NiG"),
    "planning before and state copies after": model(*["l:NGcLNG m:NGaG"] * 2, start="in:.A.Li", head="head:NG s:S.L."),
    "several passes": " ".join([model("a:NGRKAG m:NGaG")] * 3),
}


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoders_blocks_are_found(name):
    assert read(word_of(DECODERS[name])) == DECODERS[name]


@pytest.mark.parametrize(
    "blocks",
    [
        pytest.param("-:GaGNGRK a:AG m:NGaG a:NGRKAG m:NGaG head:NiG s:S", id="the trace begins inside a layer"),
        pytest.param(
            "in:i a:NGRKAG -:NGaGNGRK?GNGaGNGRK a:AG m:NGaG a:NGRKAG m:NGaG a:NGRKAG m:NGaG head:NG s:S",
            id="an attention kernel is unknown",
        ),
        pytest.param(
            "in:i a:NGRKAG m:NGaG a:NGRKAG -:NGaGNG??GNGaGNGRK a:AG m:NGaG head:NG s:S", id="a recurrence is unknown"
        ),
    ],
)
def test_layers_that_cannot_be_counted_have_no_number(blocks):
    assert read(word_of(blocks)) == blocks


@pytest.mark.parametrize(
    "layer", ["NGRKAGNGGAGNGaG", "NGRKAGNGrEsNG??GNGrEs"], ids=["cross-attention", "unknown mixer"]
)
def test_layers_of_an_unclear_extent_are_not_counted(layer):
    assert not any(each.layers for each in read_passes(f"i{layer * 3}NGS", begins=True, serves=True))


@pytest.mark.parametrize("layer", ["NGRKA?NGa?", "N?RKAGNGaG", "N?RKAGN?aG", "NG?KA?G?G?G", "NGcLN?NGa?"])
def test_unknown_projections_or_norms_do_not_pull_the_mlp_into_the_mixer(layer):
    assert read_passes(f"i{layer * 4}NGS", begins=True, serves=True) == ()


def test_attention_beside_a_recurrence_has_a_layer_but_no_part():
    blocks = model(*["-:NGcLNGGRKAG. m:NGaG"] * 2)
    assert read(word_of(blocks)) == blocks


def test_a_projection_at_the_traces_end_is_no_lm_head():
    blocks = "in:i a0:NGRKAG m0:NGaG a1:NGRKAG m1:NGaG -:NGRK"
    assert read(word_of(blocks)) == blocks


@pytest.mark.parametrize("rest", ["NG", "NG?"])
def test_a_step_that_the_trace_cuts_after_a_projection_has_no_lm_head(rest):
    blocks = f"in:i a0:NGRKAG m0:NGaG a1:NGRKAG m1:NGaG -:{rest}"
    assert read(word_of(blocks), ends=False) == blocks


def test_a_compiled_mlp_at_the_traces_start_is_not_attention():
    blocks = "-:?GNG?GNG?K a:A?G m:NG?G a:NG?KA?G m:NG?G head:NiG s:S"
    assert read(word_of(blocks), begins=False, serves=False) == blocks


def test_a_draft_model_with_no_final_norm_and_no_known_sampler_is_a_pass_of_its_own():
    target = model(*["a:NGRKAG m:NGaG"] * 2, start="in:i")
    assert read("iGGRKAGNGaG..iG.." + word_of(target), serves=False).endswith(target)


def test_an_embedding_parts_passes_that_no_sampler_ends():
    blocks = " ".join([model(*["a:NGRAG m:NGaG"] * 2, start="in:i", head="head:NG")] * 2)
    assert read(word_of(blocks) + "i", begins=False, serves=False).startswith(blocks.removesuffix(" head:NG"))


@pytest.mark.parametrize("word", ["", "NGaGNGaGNGS", "N?RKA?N?a?" * 3, "GGNGGGNNGGGAGG.NGaG.NGaG." * 4])
def test_what_is_no_decoder_gets_nothing(word):
    assert read_passes(word, begins=True, serves=False) == ()


@given(st.text("GGGEAAxLcghNNZaRKQrsiCDS?. ", max_size=60), st.booleans(), st.booleans())
def test_spans_of_any_word_are_in_order_and_within_their_pass(word, begins, serves):
    at = 0
    for each in read_passes(word, begins=begins, serves=serves):
        for span in each.spans:
            assert max(at, each.start) <= span.start <= span.end <= each.end <= len(word)
            at = span.end
