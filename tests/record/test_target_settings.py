"""A registry entry's `op` and `settings`, on a stand-in for FlashInfer."""

import pytest

from tests.record.programs import record

pytestmark = pytest.mark.torch


def test_the_op_has_its_name_and_shows_text_and_planned_settings(tmp_path):
    decode = """
        class BatchDecodeWithPagedKVCacheWrapper:
            def __init__(self): self._kv_layout, self._window_left = "HND", 127
            def run(self, q, paged_kv_cache, *args, window_left=None): return q
        def trtllm_batch_decode_with_kv_cache(query, kv_layout="HND"): return query
    """
    program = """
        import torch
        from flashinfer import decode
        q = torch.ones(2, 3)
        with torch.profiler.profile(record_shapes=True) as profile:
            decode.BatchDecodeWithPagedKVCacheWrapper().run(q, (q, q))
            decode.trtllm_batch_decode_with_kv_cache(q, kv_layout="NHD")
        profile.export_chrome_trace("trace.json")
    """
    method, function = record(tmp_path, program, files={"flashinfer/decode.py": decode}).ops()
    names = "q,paged_kv_cache.0,paged_kv_cache.1,window_left,kv_layout=HND,self.window_left"
    assert (method["name"], method["args"]["argument_names"]) == ("flashinfer::paged_decode", names)
    assert method["args"]["Concrete Inputs"][-1] == "127"
    assert function["args"]["argument_names"] == "query,kv_layout,kv_layout=NHD"
