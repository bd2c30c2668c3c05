"""`Lab` composes the layers. Each method group has its own module, and delegates to the lower layers."""

from reachlab.core.boundary import defer_interrupts_in_methods
from reachlab.core.preloading import preload_modules
from reachlab.lab.approvals import ApprovalMethods
from reachlab.lab.calls import CallMethods
from reachlab.lab.comparisons import ComparisonMethods
from reachlab.lab.logs import LogMethods
from reachlab.lab.optimization import OptimizationMethods
from reachlab.lab.policy import PolicyMethods
from reachlab.lab.runs import RunMethods
from reachlab.lab.server import ServerMethods
from reachlab.lab.signatures import expand_keywords
from reachlab.lab.tasks import TaskMethods
from reachlab.lab.tool_review import ToolReviewMethods
from reachlab.lab.tools import ToolMethods
from reachlab.lab.traffic import TrafficMethods
from reachlab.lab.variants import VariantMethods

_PANDAS_METHODS = (
    *("accuracy", "advise", "calls", "confusion", "deliveries", "diagnose", "health", "latency", "load_test"),
    *("permissions", "picks", "plot", "runs", "tasks", "tokens", "waterfall", "list_comparisons"),
)


@defer_interrupts_in_methods
@preload_modules("pandas", methods=_PANDAS_METHODS)
@preload_modules("matplotlib.figure", methods=["plot"])
@expand_keywords
class Lab(
    ApprovalMethods,
    CallMethods,
    ComparisonMethods,
    LogMethods,
    OptimizationMethods,
    PolicyMethods,
    RunMethods,
    ServerMethods,
    TaskMethods,
    ToolReviewMethods,
    ToolMethods,
    TrafficMethods,
    VariantMethods,
):
    """A tool registry, its variants, a gateway and a call log, stored in one directory.

    `folder` is that directory (default: `./.reachlab`). It is created if it does not exist.
    """
