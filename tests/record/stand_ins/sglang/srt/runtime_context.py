from types import SimpleNamespace


def get_parallel():
    return SimpleNamespace(tp_size=1, pp_size=1, attn_dp_size=1, moe_ep_size=1)
