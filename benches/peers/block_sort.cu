// The kernel of block_sort, on each of CUB's two sorts. THREADS, ITEMS and VALUES are set by the caller.
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_store.cuh>
#include <cuda/std/functional>

using Value = cuda::std::conditional_t<VALUES, int, cub::NullType>;

template <typename Sort>
__device__ void sort_tile(int* keys, int* values, int* new_keys, int* new_values, Sort sort) {
  const size_t start = size_t{blockIdx.x} * THREADS * ITEMS;
  int own_keys[ITEMS];
  Value own_values[ITEMS];
  cub::LoadDirectBlockedVectorized(threadIdx.x, keys + start, own_keys);
#if VALUES
  cub::LoadDirectBlockedVectorized(threadIdx.x, values + start, own_values);
  sort(own_keys, own_values);
  cub::StoreDirectBlockedVectorized(threadIdx.x, new_values + start, own_values);
#else
  sort(own_keys);
#endif
  cub::StoreDirectBlockedVectorized(threadIdx.x, new_keys + start, own_keys);
}

extern "C" __global__ void radix(int* keys, int* values, int* new_keys, int* new_values) {
  using Sort = cub::BlockRadixSort<int, THREADS, ITEMS, Value>;
  __shared__ typename Sort::TempStorage storage;
  sort_tile(keys, values, new_keys, new_values, [&](auto&... items) { Sort(storage).Sort(items...); });
}

extern "C" __global__ void merge(int* keys, int* values, int* new_keys, int* new_values) {
  using Sort = cub::BlockMergeSort<int, THREADS, ITEMS, Value>;
  __shared__ typename Sort::TempStorage storage;
  const cuda::std::less<> less;
  sort_tile(keys, values, new_keys, new_values, [&](auto&... items) { Sort(storage).StableSort(items..., less); });
}
