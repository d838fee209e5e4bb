"""The baseline of long runs: only unpacks and parses a trace.

python scripts/bare_parse.py TRACE.json.gz
"""

import gc
import gzip
import os
import sys

import orjson

gc.disable()
with gzip.open(sys.argv[1]) as file:
    document = orjson.loads(file.read())
os._exit(0)  # without freeing the document
