"""The benchmarks, one file for each operation, in the order in which they run."""

from benches._workload import Workload
from benches.workloads.block_sort import BlockSort
from benches.workloads.by_time import RollingByTime
from benches.workloads.chunked import Chunked
from benches.workloads.first_call import FirstCall
from benches.workloads.group_by import GroupBy, GroupScan
from benches.workloads.host_time import HostTime
from benches.workloads.matmul import Matmul
from benches.workloads.multi_block import MultiBlock
from benches.workloads.plain_products import PlainProducts
from benches.workloads.reduce import Reduce
from benches.workloads.rich_states import Histogram, Lexer, SmallMatrices, TopK
from benches.workloads.rolling import Rolling
from benches.workloads.scale import Scale
from benches.workloads.scan import Scan, ScanMiddleAxis
from benches.workloads.scatter import ScatterAdd, ScatterPlanBuild, ScatterReduce
from benches.workloads.segmented import SegmentedReduce
from benches.workloads.spmv import Spmv
from benches.workloads.sweep.workload import Sweep
from benches.workloads.train.workload import Train

# The wall-clock ones come late, when nothing is compiling in the background any more. `-b` also takes a place in
# this list, so a new benchmark goes at its end.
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
    Sweep,
    Train,
    BlockSort,
    GroupBy,
    GroupScan,
    Rolling,
    Matmul,
    TopK,
    Histogram,
    Lexer,
    SmallMatrices,
    RollingByTime,
    Chunked,
    PlainProducts,
)
BUILT_IN = tuple(workload.benchmark() for workload in WORKLOADS)
