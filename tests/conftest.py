import gc


def pytest_collection_finish():
    """Every library is loaded by now, and each full collection would search them all again."""
    gc.collect()
    gc.freeze()
