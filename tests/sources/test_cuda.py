import pytest

from tracelens_graph.sources import Location

KERNEL = "void demo::rows<float>(float*)"


def marked_line(text):
    return next(number for number, line in enumerate(text.split("\n"), 1) if "HERE" in line)


@pytest.mark.parametrize(
    "body",
    [
        "template <class T> __global__ void __launch_bounds__(max(1, 2))\nrows(T* x) {} // HERE",
        "void __global__ rows(float* x) // HERE\n{ x[0] = 1; }",
        "__global__ void rows(float* x);\nvoid run() { rows<<<1, 1>>>(0); }\n__global__ void rows(float* x) {} // HERE",
        "__global__ std::enable_if_t<(N > 0) && wide<T>()>\nrows(T* x) {} // HERE",
        "template <> __global__ void rows<pair<int>>(float* x) {} // HERE",
        "__global__ void BOUNDS_2(256, 1)\nrows(float* x) LATE_ATTRIBUTE(1) {} // HERE",
        "__global__ void rows(float* x = make({1})) requires (N > 1) {} // HERE",
        "CUTLASS_GLOBAL\n#ifdef CUDA\n__launch_bounds__(1)\n#endif\nvoid rows(float* x) {} // HERE",
        "#define ENTRY static __global__\nENTRY void rows(float* x) {} // HERE",
        "#define DEF(name, ...) \\\n template <__VA_ARGS__> __global__ void name(P p)\nDEF(rows, N) {} // HERE",
        "/* __global__ void rows(T) {\n} */\n// __global__ void rows(T) {\n__global__ void rows(T x) {} // HERE",
        'auto s = R"(\n__global__ void rows(T x) {)";\nchar c = \'}\', *t = "}";\n__global__ void rows(T x) {} // HERE',
        "#if 0\n#if A\n#endif\n__global__ void rows(T x) {f();}\n#else\n__global__ void rows(T x) {} // HERE\n#endif",
        "#if OLD\n__global__ void rows(T x) {}\n#else\n__global__ void rows(T x) { f(); } // HERE\n#endif",
        "void f() {\n#if A\n{\n#else\n{\n#endif\n}}}\nnamespace demo {\n__global__ void rows(T x) {} // HERE",
        "namespace {\n__global__ void rows(float* x) {} // HERE\n}",
        "__global__ void rows(T x, int n) { f(); }\n__global__ void rows(pair<int, int> x) { f(); } // HERE",
    ],
)
def test_ways_to_define_a_kernel(index_of, body):
    text = f"namespace demo {{\n{body}\n}}\n"
    assert index_of({"a.cu": text}).locate(KERNEL) == Location(f"src/a.cu:{marked_line(text)}")


@pytest.mark.parametrize(
    "text",
    [
        "namespace demo { __global__ void rows(float* x); }",
        "namespace demo { __device__ void rows(float* x) {} }",
        "namespace demo { __global__ void rows(PREFIX)(float* x) {} }",
        "namespace demo { __global__ void rows(float* x",
        "import triton\n@triton.jit\ndef rows(x): ...",
    ],
)
def test_what_is_no_definition(index_of, text):
    assert index_of({"a.cu": text, "a.py": text}).locate(KERNEL) == Location(None, "not found")


NAMESPACES = """\
namespace a { namespace b { __global__ void rows(float* x) {} } }
namespace a:: c { __global__ void rows(float* x) {} }
__global__ void rows(float* x) {}
__global__ void d::rows(float* x) {}
namespace e { LIB_NAMESPACE_BEGIN __global__ void rows(float* x) {} LIB_NAMESPACE_END }
namespace LIB_NAME { namespace f { __global__ void rows(float* x) {} } }
"""


@pytest.mark.parametrize(
    ("kernel", "line"),
    [
        ("a::b::rows(float*)", 1),
        ("_ZN1a1c4rowsEPf", 2),
        ("rows(float*)", 3),
        ("d::rows(float*)", 4),
        ("e::v2::rows(float*)", 5),
        ("lib::f::rows(float*)", 6),
    ],
)
def test_namespaces_settle_a_name(index_of, kernel, line):
    assert index_of({"a.hip": NAMESPACES}).locate(kernel) == Location(f"src/a.hip:{line}")


def test_a_namesake_in_another_namespace_is_only_mentioned(index_of):
    found = index_of({"a.cu": "namespace mine { __global__ void rows(float* x) {} }"}).locate(KERNEL)
    assert found == Location(None, "not found; the same name is in another namespace at src/a.cu:1")


def test_a_bare_name_prefers_c_linkage(index_of):
    index = index_of({"a.cu": '__global__ void rows(int x) {}\nextern "C" __global__ void rows(float x) {}'})
    assert [index.locate(name).source for name in ("rows", "rows(int)")] == ["src/a.cu:2", "src/a.cu:1"]


def test_a_bare_name_says_that_it_could_not_check_the_namespace(index_of):
    found = index_of({"a.cu": "namespace mine { __global__ void rows(float* x) {} }"}).locate("rows")
    assert found == Location("src/a.cu:1", "matched by the bare name, which shows no namespace")


def test_a_launcher_names_its_functor(index_of):
    index = index_of({"a.h": "namespace cutlass { template <class Op> __global__ void Kernel2(P p) {} }"})
    assert index.locate("void cutlass::Kernel2<my::Gemm>(P)") == Location(
        "src/a.h:1", "a generic launcher; the work is in my::Gemm"
    )
    assert index.locate("void cutlass::Kernel2<cutlass_80_sgemm_8x8>(P)") == Location(None, "vendor binary: cuBLAS")
