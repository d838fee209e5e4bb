import pytest


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def started(request):
    from tests.browser import browser  # Selenium is not in the extra `test`

    with browser(request.param) as tab:
        yield tab


@pytest.fixture
def tab(started):
    """A browser's tab. The test fails if a page raises an error."""
    started.errors.clear()
    yield started
    assert started.errors == []
