// The kernel of multi_block_bench, on CUB. THREADS is set by the caller.
#include <cub/block/block_reduce.cuh>
#include <cuda/std/functional>

using Bits = unsigned long long;

extern "C" __global__ void block_or(const Bits* x, Bits* out) {
  using BlockReduce = cub::BlockReduce<Bits, THREADS>;
  __shared__ typename BlockReduce::TempStorage storage;
  const Bits item = x[Bits{blockIdx.x} * THREADS + threadIdx.x];
  const Bits total = BlockReduce(storage).Reduce(item, cuda::std::bit_or<>{});
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}
