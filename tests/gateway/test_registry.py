import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import reachlab as rl


def test_versions_coexist_and_the_latest_serves(lab):
    lab.tool(lambda: "old", name="f", version="1")
    lab.tool(lambda: "new", name="f", version="2")
    assert [result.value for result in (lab.call("f"), lab.call("f", version="1"), lab.call("f@1"))] == [
        "new",
        "old",
        "old",
    ]
    assert "no version is named '3'" in lab.call("f@3").error
    lab.remove("f", "2")
    assert lab.call("f").version == "1"
    lab.remove("f")
    assert lab.call("f").status == "invalid"


def test_version_that_fails_its_smoke_test_never_serves(lab):
    lab.grant("*", "bot")
    with pytest.warns(UserWarning, match="not active"):
        lab.tool(lambda n: 1 / n, name="f", smoke_test={"n": 0})
    assert (lab.call("f").status, lab._gateway.get_allowed_tools("bot")) == ("unavailable", {})
    lab.tool(lambda n: n, name="f", smoke_test={"n": 0})
    assert list(lab._gateway.get_allowed_tools("bot")) == ["f"]
    with pytest.warns(UserWarning, match="version 1 keeps serving.*ZeroDivisionError"):
        lab.tool(lambda n: 1 / n, name="f", version="2", smoke_test={"n": 0})
    assert lab.call("f", {"n": 4}).value == 4
    assert lab.health()[["serving", "state"]].to_numpy().tolist() == [[True, "healthy"], [False, "failed"]]


def test_call_in_flight_finishes_after_its_tool_is_replaced(lab):
    started, release_event = threading.Event(), threading.Event()
    lab.tool(lambda: started.set() or (release_event.wait() and "old"), name="f")
    with ThreadPoolExecutor(1) as thread_pool:
        old = thread_pool.submit(lab.call, "f")
        started.wait()
        lab.tool(lambda: "new", name="f")
        new = lab.call("f")
        release_event.set()
    assert (old.result().value, new.value) == ("old", "new")


def test_batch_of_changes_is_atomic(granted_lab):
    with pytest.raises(rl.InputError, match="high-risk"), granted_lab._registry.batch_changes():
        granted_lab.remove("send")
        granted_lab.tool(lambda: 1, name="one")
        granted_lab.tool(lambda: 2, name="two", high_risk=True, isolation="none")
    assert [tool.name for tool in granted_lab.tools()] == ["get_rate", "send"]


def test_content_hash_depends_on_code_but_not_its_location(lab):
    def compute_hash(source, cell="cell", **settings):
        namespace = {}
        exec(compile(source, cell, "exec"), namespace)
        lab.tool(namespace["f"], name="f", **settings)
        return lab._registry.find_version("f").hash

    plain = "def f(x=1): return x in {'a', 'b'} or [y for y in 'ab']"
    assert compute_hash(plain) == compute_hash(f"\n\n{plain}  # Run again.", "another cell")
    wrapped = "def wrap(g):\n  return lambda: g()\n@wrap\ndef f(): return {}"
    closure = "def make(to):\n  return lambda: to\nf = make({})"
    sources = [plain, plain.replace("'ab'", "'ac'"), plain.replace(" in {", " not in {")]
    sources += [template.format(n) for template in (wrapped, closure) for n in (1, 2)]
    assert (
        len(
            {
                *map(compute_hash, sources),
                compute_hash(plain, timeout=1),
                compute_hash(plain, description="x"),
            }
        )
        == 9
    )
