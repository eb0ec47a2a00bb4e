// The benchmark rings that cuda.compute has no built-in operator for, in its calling convention.

extern "C" __device__ void saturating(void* a, void* b, void* result) {
  const unsigned first = *static_cast<unsigned*>(a), total = first + *static_cast<unsigned*>(b);
  *static_cast<unsigned*>(result) = total >= first ? total : ~0u;
}

// A slope in the low word and an offset in the high one.
extern "C" __device__ void affine(void* a, void* b, void* result) {
  const float2 first = *static_cast<float2*>(a), then = *static_cast<float2*>(b);
  *static_cast<float2*>(result) = make_float2(first.x * then.x, first.y * then.x + then.y);
}
