"""The layer contract covers imports between layers. This covers those within one."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_is_in_an_import_cycle():
    # grimp also counts imports inside functions and under TYPE_CHECKING.
    graph = grimp.build_graph("reachlab", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules  # A cycle raises CycleError.
