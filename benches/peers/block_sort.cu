// The kernel of block_sort, on each of CUB's two sorts. THREADS, ITEMS and VALUES are set by the caller.
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_store.cuh>
#include <cuda/std/functional>

using Value = cuda::std::conditional_t<VALUES, int, cub::NullType>;
using RadixSort = cub::BlockRadixSort<int, THREADS, ITEMS, Value>;

template <typename... Items>
__device__ void sort(RadixSort::TempStorage& storage, Items&... items) {
  RadixSort(storage).Sort(items...);
}

// CUB's merge sort refuses other numbers of threads.
#define HAS_MERGE ((THREADS & (THREADS - 1)) == 0)

#if HAS_MERGE
using MergeSort = cub::BlockMergeSort<int, THREADS, ITEMS, Value>;

template <typename... Items>
__device__ void sort(MergeSort::TempStorage& storage, Items&... items) {
  MergeSort(storage).StableSort(items..., cuda::std::less<int>{});
}
#endif

template <typename Sort>
__device__ void sort_tile(int* keys, int* values, int* new_keys, int* new_values) {
  __shared__ typename Sort::TempStorage storage;
  const size_t start = size_t{blockIdx.x} * THREADS * ITEMS;
  int own_keys[ITEMS];
  cub::LoadDirectBlockedVectorized(threadIdx.x, keys + start, own_keys);
#if VALUES
  int own_values[ITEMS];
  cub::LoadDirectBlockedVectorized(threadIdx.x, values + start, own_values);
  sort(storage, own_keys, own_values);
  cub::StoreDirectBlockedVectorized(threadIdx.x, new_values + start, own_values);
#else
  sort(storage, own_keys);
#endif
  cub::StoreDirectBlockedVectorized(threadIdx.x, new_keys + start, own_keys);
}

extern "C" __global__ void radix(int* keys, int* values, int* new_keys, int* new_values) {
  sort_tile<RadixSort>(keys, values, new_keys, new_values);
}

#if HAS_MERGE
extern "C" __global__ void merge(int* keys, int* values, int* new_keys, int* new_values) {
  sort_tile<MergeSort>(keys, values, new_keys, new_values);
}
#endif
