"""The connection to a Dask scheduler."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tracelens_graph.base.errors import TraceError, how_to_install

# They log tracebacks for what gets one line here. Dask gives the inner ones levels of their own.
_TALKATIVE = ("distributed", "distributed.client", "tornado", "tornado.application", "asyncio")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield a Dask client. Dask's setting `distributed.comm.timeouts.connect` says how long to try."""
    try:
        import distributed
    except ImportError:
        raise TraceError(f"--scheduler needs the package distributed. {how_to_install('cluster')}") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise TraceError("--scheduler: the address is empty; write it as tcp://HOST:PORT")
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    try:
        client = distributed.Client(address, set_as_default=False)
    except Exception as error:
        raise TraceError(
            f"{address}: cannot reach a Dask scheduler there: {str(error) or type(error).__name__}"
        ) from None
    try:
        if not client.nthreads():
            print(f"Waiting for a worker; start one with: dask worker {client.scheduler.address}", file=sys.stderr)
        yield client
    finally:
        client.close()
