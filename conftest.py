"""Fixtures for the tests and for the examples in docstrings."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from filelock import ReadWriteLock
from hypothesis import settings

import reachlab as rl
from reachlab.models.endpoint.providers import ENVIRONMENT_VARIABLES

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
# A job in a shell's background ignores interrupts, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # Before `-m` deselects.
def pytest_collection_modifyitems(items):
    """Group tests for `-n`: one worker loads the model, one starts JupyterLab, and a file stays together."""
    for item in items:
        if item.name.endswith("ToolReviewMethods.search"):  # A doctest cannot carry a marker.
            item.add_marker("model")
        markers = [name for name in ("model", "browser") if item.get_closest_marker(name)]
        item.add_marker(
            pytest.mark.xdist_group(markers[0] if markers else f"{item.path.parent.name}.{item.path.stem}")
        )


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Outside the timeout.
def pytest_runtest_protocol(item):
    """Pause the other workers during a model test, since llama.cpp is many times slower on shared cores."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    lock = ReadWriteLock(Path(item.config.option.basetemp).parent / "cores.lock")
    with lock.write_lock() if item.get_closest_marker("model") else lock.read_lock():
        return (yield)


@pytest.fixture(autouse=True)
def _clear_model_environment(monkeypatch):
    """Unset the model variables, so that no test uses the developer's API key."""
    for name in ("REACHLAB_MODEL", *ENVIRONMENT_VARIABLES):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _populate_doctest_namespace(request):
    """Examples in docstrings may use `rl` and an empty `lab`."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("doctest_namespace").update(rl=rl, lab=request.getfixturevalue("lab"))


@pytest.fixture
def lab(tmp_path):
    with rl.Lab(tmp_path / "lab") as lab:
        yield lab


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of public data beside the checkout."""
    directory = Path(__file__).resolve().parent.parent / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("the public data sets are not in ../shared")
    return directory


@pytest.fixture(scope="session")
def program():
    """Find a system program by any of its names. Without it a test skips, except in CI."""

    def find_program(*names):
        for name in names:
            if path := shutil.which(name):
                return path
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")

    return find_program


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory):
    from tests.support.cluster import start_cluster

    with start_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    """A Dask cluster with two live workers."""
    _cluster.ensure_workers(2)
    return _cluster
