"""The profiler's C++ names of dtypes, with torch's names for them. Of several for one dtype, the usual one is first."""

TORCH_DTYPES = {
    "double": "float64",
    "float": "float32",
    "c10::BFloat16": "bfloat16",
    "c10::Half": "float16",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
    **{f"c10::Float8_{kind}": f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
    "bool": "bool",
    "unsigned char": "uint8",
    "c10::Float4_e2m1fn_x2": "float4_e2m1fn_x2",
    **dict.fromkeys(("signed char", "char"), "int8"),
    **dict.fromkeys(("short int", "short"), "int16"),
    **dict.fromkeys(("short unsigned int", "unsigned short"), "uint16"),
    "int": "int32",
    "unsigned int": "uint32",
    **dict.fromkeys(("long int", "long", "long long", "__int64"), "int64"),
    **dict.fromkeys(("long unsigned int", "unsigned long"), "uint64"),
}
