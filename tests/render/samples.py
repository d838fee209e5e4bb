"""Small reports for the renderers, on the GPU with round peaks."""

from tests.builders import annotation, eager, write_trace
from tests.reports import GEMM, RELU, decode, mm, relu, report_of, rocm_capture, rocm_replay

MARKUP = [
    '<img src=x onerror="document.title=1">',
    "</script><script>document.title=1</script>",
    '"><a href="https://example.invalid">link</a>',
    "[link](https://example.invalid) | **bold** `code` _it_ $x$",
    "{{ 7 * 7 }} &lt; ~~gone~~ www.example.invalid",
]


def two_ops(folder, **options):
    """A GEMM of 2e9 FLOPs and 6e6 bytes in 80 us (20 at the roofline), then a ReLU of 4e6 bytes in 20 us (4)."""
    return report_of(folder, [*mm(1000, 1000, 1000, 1, 10, 80), *relu(10**6, 2, 90, 20)], **options)


def replayed(folder, **options):
    """Two steps of a graph whose three layers are those two ops. The second step's GEMMs take 40 us."""
    layer = [("aten::mm", [[1000, 1000], [1000, 1000]], GEMM), ("aten::relu", [[10**6]], RELU)]
    write_trace(folder / "capture/graph.json", rocm_capture(1000, layer * 3))
    events = []
    for step, gemm_us in enumerate((80, 40)):
        kernels = [(GEMM, gemm_us), (RELU, 20)] * 3
        events += [decode(1000, 400 * step, 20), *rocm_replay(step + 1, 400 * step + 2, kernels)]
    return report_of(folder, events, **options)


def with_markup(folder):
    """Markup in the names of ops, kernels and steps, where they reach findings, plots and gaps."""
    events = []
    for at, text in enumerate(MARKUP):
        events.append(annotation(f"execute_{text}", 200 * at + 1, 20))
        events += eager(text, [[1000, 2000], [2000, 500]], f"gemm_{text}", at + 1, 200 * at + 10, 150 - at)
    return report_of(folder, events)
