import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracelens_graph.classify import CATEGORIES, Classifier, name_facts
from tracelens_graph.classify.mangling import demangle


@pytest.mark.parametrize(
    ("name", "scope", "function"),
    [
        ("scale_rows", (), "scale_rows"),
        ("scale_rows.kd", (), "scale_rows"),
        ("scale_rows(float*) [clone .kd]", (), "scale_rows"),
        ("void a::b::scale_rows<c::d<1> >(e::f*)", ("a", "b"), "scale_rows"),
        ("void a::(anonymous namespace)::scale_rows<int>()", ("a",), "scale_rows"),
        ("<unnamed>::scale_rows(T1 *)", (), "scale_rows"),
        ("std::enable_if<(((8)>(0)))&&a::b<c>::d, void>::type a::scale_rows<c, 8>(c*)", ("a",), "scale_rows"),
        ("std::enable_if_t<a::is_wide<float>, void> scale_rows<float>(float*)", (), "scale_rows"),
        ("void a::scale_rows<float, (a::Mo", ("a",), "scale_rows"),
        ("_ZN4demo10scale_rowsIfEEvPT_", ("demo",), "scale_rows"),
        ("_ZN4demo10scale_rowsIN3c104Ha", ("demo",), "scale_rows"),
        ("_ZN4demo12_GLOBAL__N_110scale_rowsIN3c", ("demo",), "scale_rows"),
        ("_Z10scale_rows6Params", (), "scale_rows"),
        ("_Z10scale_rows6Par", (), "scale_rows"),
        ("_Zebra", (), "_Zebra"),
    ],
)
def test_scope_and_function(name, scope, function):
    assert (name_facts(name).parts.scope, name_facts(name).parts.function) == (scope, function)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void vllm::rms_norm_kernel<float>(float*)", "rms_norm_kernel"),
        ("Memcpy HtoD (Pinned -> Device)", "Memcpy HtoD (Pinned -> Device)"),
        ("Memset (Device)", "Memset (Device)"),
        (
            "void at::native::elementwise_kernel<128u, 4, at::native::gpu_kernel_impl<at::native::BinaryFunctor<"
            "c10::Half, float, at::native::internal::MulFunctor<float> > > >(int)",
            "elementwise_kernel<MulFunctor>",
        ),
        ("void cutlass::Kernel2<cutlass_80_sgemm_8x8>(cutlass_80_sgemm_8x8::Params)", "Kernel2<cutlass_80_sgemm_8x8>"),
        ("void cutlass::device_kernel<flash::enable_sm90<flash::Fwd<1> > >()", "device_kernel<Fwd>"),
        ("_ZN7ck_tile6kentryILi256ELi1ENS_7SoftmaxINS_4Ti", "kentry<Softmax>"),
        ("void internal::gemvx::kernel<int, float>()", "gemvx::kernel"),
        ("red\x1b[31m\n_kernel", "red\\x1b[31m\\n_kernel"),
    ],
)
def test_short_name(name, short):
    assert Classifier().classify(name).short_name == short


def test_long_short_names_keep_their_counter():
    first, second = (Classifier().classify(f"triton_poi_fused{'_add' * 50}_{n}").short_name for n in (1, 2))
    assert len(first) == 80
    assert (first[-6:], second[-6:]) == ("_add_1", "_add_2")


def test_demangle():
    assert demangle("_ZN4demo10scale_rowsIfEEvPT_.kd") == "void demo::scale_rows<float>(float*)"
    assert [demangle(name) for name in ("plain", "_ZN4demo10sca", "_Z\0")] == ["plain", "_ZN4demo10sca", "_Z\0"]


def test_a_symbol_that_doubles_at_each_step_is_not_expanded():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    symbol = "_Z4gemm1aIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    assert demangle(symbol) == symbol
    assert Classifier().classify(symbol).category == "GEMM"


@pytest.mark.parametrize("filler", ["P", "<", "a::", "A_", ".kd", "enable_if>", "Op"])
@pytest.mark.parametrize("start", ["_Z4gemm", "void gemm<", "void cutlass::Kernel<gemm::a<"])
def test_absurdly_long_names(start, filler):
    found = Classifier().classify(start + filler * 1_000_000)
    assert found.category == "GEMM"
    assert len(found.short_name) <= 80


PIECES = ["_Z", "N", "3", "gemm", "kernel", "void ", "::", "<", ">", "(", ")", "S_", "E", "I", " ", "\n", "?", "²"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_gets_a_category_and_one_line(name):
    found = Classifier().classify(name)
    assert found.category in CATEGORIES
    assert "\n" not in found.short_name
