"""`Lab` inherits from its method groups, which share one namespace and one base class."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import reachlab as rl
from reachlab.core.lazy_service import lazy_service
from reachlab.lab.base import LabBase


def test_method_groups_inherit_from_the_base_alone():
    assert {group.__bases__ for group in rl.Lab.__bases__} == {(LabBase,)}


def test_only_the_base_has_a_constructor():
    assert [group for group in rl.Lab.__bases__ if "__init__" in vars(group)] == []


def test_method_groups_define_no_common_name():
    counts = Counter(name for group in (LabBase, *rl.Lab.__bases__) for name in vars(group))
    assert [name for name, count in counts.items() if count > 1 and not name.startswith("__")] == []


def test_concurrent_first_reads_of_a_lazy_service_return_one_value():
    barrier = threading.Barrier(2)

    class Owner:
        @lazy_service
        def service(self):
            barrier.wait(10)
            return object()

    owner = Owner()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: owner.service, range(2))
    assert first is second is owner.service
