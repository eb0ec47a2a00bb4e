"""The benchmarks, one file for each operation, in the order in which they run."""

from benches._workload import Workload
from benches.workloads.first_call import FirstCall
from benches.workloads.host_time import HostTime
from benches.workloads.multi_block import MultiBlock
from benches.workloads.reduce import Reduce
from benches.workloads.scale import Scale
from benches.workloads.scan import Scan, ScanMiddleAxis
from benches.workloads.scatter import ScatterAdd, ScatterPlanBuild, ScatterReduce
from benches.workloads.segmented import SegmentedReduce
from benches.workloads.spmv import Spmv

# The wall-clock ones come last, when nothing is compiling in the background any more.
WORKLOADS: tuple[type[Workload], ...] = (
    MultiBlock,
    Reduce,
    Scan,
    Scale,
    ScatterAdd,
    ScatterReduce,
    ScatterPlanBuild,
    SegmentedReduce,
    Spmv,
    ScanMiddleAxis,
    HostTime,
    FirstCall,
)
