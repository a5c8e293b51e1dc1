import gc


def pytest_collection_finish():
    """The collector would otherwise go through every module and every collected test, again and again."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
