import gc

from hypothesis import settings

# The same examples on every run, and no time limit: a slow machine must not fail a test.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Keeps the garbage collector from walking every module and test again and again."""
    gc.freeze()
    gc.set_threshold(100_000)
