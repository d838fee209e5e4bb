"""Packs a server for an sm_90 GPU host that has no network, small enough to upload.

    python scripts/servers/pack.py vllm|sglang HOST_PYTHON ARCHIVE.tar.zst

HOST_PYTHON is a Python 3.12 here with the host's packages (torch 2.11, Triton, Transformers): what it has is left out.
On the host, unpack the archive, and put its folder on PYTHONPATH and its bin/ on PATH. Needs pip, tar, zstd and strip.
"""

import shutil
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

SERVING = """cachetools blake3 fastapi<0.137 uvicorn python-multipart pydantic pydantic-extra-types lark==1.2.2
    prometheus-fastapi-instrumentator lm-format-enforcer==0.11.3 partial-json-parser jsonschema pyzmq msgspec watchfiles
    python-json-logger pybase64 cbor2 ijson setproctitle openai-harmony anthropic nvtx loguru llguidance<1.8"""
OURS = "isal loky msgspec orjson pycxxfilt"
BARE = "compressed-tensors==0.17.0 mistral_common xgrammar==0.2.1 pycountry"
UNUSED = "**/__pycache__ **/*.a pycountry/locales jedi"


@dataclass
class Pack:
    with_dependencies: str
    without_dependencies: str
    unused: str
    commands: dict[str, str]
    edits: list[tuple[str, str, str]] = field(default_factory=list)  # keep the server away from what was left out


PACKS = {
    "vllm": Pack(
        "openai depyf==0.20.0 model-hosting-container-standards opentelemetry-api",
        "vllm==0.26.0 apache-tvm-ffi==0.1.10",
        "vllm/vllm-rs vllm/vllm_flash_attn/_vllm_fa2_C* vllm/third_party/fmha_sm100"
        " vllm/third_party/deep_gemm/_C.cpython-31[0134]*",
        {"vllm": "vllm.entrypoints.cli.main"},
    ),
    "sglang": Pack(
        "openai==2.6.1 IPython dill distro easydict gguf zstandard torch_memory_saver soundfile",
        "sglang==0.5.16 sglang-kernel==0.4.5 flashinfer_python==0.6.14 transformers==5.12.1 tokenizers==0.22.2"
        " apache-tvm-ffi==0.1.11",
        "sgl_kernel/flash_ops* sgl_kernel/sm100 sgl_kernel/infllm_ops* sglang/multimodal_gen sglang/test",
        {"sglang": "sglang.cli.main"},
        [
            ("sgl_kernel/elementwise.py", "_has_flashinfer = True", "_has_flashinfer = False"),
            ("sglang/srt/speculative/eagle_worker_v2.py", "if _is_cuda or _is_musa:\n            # DSA", "if 0:\n#"),
        ],
    ),
}
FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)
PTX, CUBIN = 1, 2


def fatbin_entries(data, start):
    """The kind, architecture, offset and size of each piece of GPU code in the fat binary at `start`."""
    at, end = start + 16, start + 16 + struct.unpack_from("<Q", data, start + 8)[0]
    while at < end:
        kind, _, header, size = struct.unpack_from("<HHIQ", data, at)
        yield kind, struct.unpack_from("<I", data, at + 28)[0], at + header, size
        at += header + size


def blank_other_gpus(library):
    """Overwrites the code that an sm_90 GPU never loads with zeros, which pack to nothing."""
    data, start = bytearray(library.read_bytes()), 0
    while (start := data.find(FATBIN, start)) >= 0:
        entries = list(fatbin_entries(data, start))
        native = any((kind, arch) == (CUBIN, 90) for kind, arch, *_ in entries)
        for kind, arch, at, size in entries:
            if not ((kind, arch) == (CUBIN, 90) if native else kind == PTX and arch <= 90):
                data[at : at + size] = bytes(size)
        start = sum(entries[-1][2:]) if entries else start + 16
    library.write_bytes(data)


def install(pack, host_python, folder):
    pip = [sys.executable, "-m", "pip", "--python", host_python, "install", "-q", "--no-compile", "--prefix", folder]
    subprocess.run([*pip, *f"{SERVING} {OURS} {pack.with_dependencies}".split()], check=True)
    subprocess.run(
        [*pip, "--no-deps", "--ignore-installed", *f"{BARE} {pack.without_dependencies}".split()], check=True
    )
    return next(folder.glob("lib/python*/site-packages"))


def main(server, host_python, archive):
    pack = PACKS[server]
    with tempfile.TemporaryDirectory() as folder:
        site = install(pack, host_python, Path(folder))
        for path in [path for pattern in f"{UNUSED} {pack.unused}".split() for path in site.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name, old, new in pack.edits:
            (site / name).write_text((site / name).read_text().replace(old, new))
        subprocess.run(["strip", *site.glob("xgrammar/**/*.so")], check=True)
        for library in site.rglob("*.so"):
            blank_other_gpus(library)
        (site / "bin").mkdir(exist_ok=True)
        for name, module in {"tracelens-graph": "tracelens_graph.cli.main", **pack.commands}.items():
            script = site / "bin" / name
            script.write_text(f"#!/usr/bin/env python3\nfrom {module} import main\nif __name__ == '__main__': main()\n")
            script.chmod(0o755)
        subprocess.run(["tar", "-I", "zstd -10 --long=27", "-cf", archive, "-C", site, "."], check=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
