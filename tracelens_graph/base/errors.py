"""The error that users see."""


class TraceError(Exception):
    """An input that cannot be used. The message names the file or option, and the cause."""


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


def how_to_install(extra: str) -> str:
    return f'In the checkout of tracelens-graph, run: pip install ".[{extra}]"'
