// The usual hand-written scatter-add: a grid-stride loop of scalar atomics into a zeroed output.

// For rows of 64 floats: one 16-byte load, then four atomics.
extern "C" __global__ void scatter_64(const int* index, const float4* x, float* out, long long quads) {
  const long long stride = 1LL * gridDim.x * blockDim.x;
  for (long long at = 1LL * blockIdx.x * blockDim.x + threadIdx.x; at < quads; at += stride) {
    const float4 quad = x[at];
    float* target = out + 64LL * index[at >> 4] + 4 * (at & 15);
    atomicAdd(target, quad.x);
    atomicAdd(target + 1, quad.y);
    atomicAdd(target + 2, quad.z);
    atomicAdd(target + 3, quad.w);
  }
}

extern "C" __global__ void scatter_any(const int* index, const float* x, float* out, long long items, long long width) {
  const long long stride = 1LL * gridDim.x * blockDim.x;
  for (long long at = 1LL * blockIdx.x * blockDim.x + threadIdx.x; at < items; at += stride) {
    const long long edge = at / width;
    atomicAdd(out + index[edge] * width + (at - edge * width), x[at]);
  }
}
