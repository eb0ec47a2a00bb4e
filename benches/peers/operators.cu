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

// Where some text takes each of four states, in two bits for each.
extern "C" __device__ void automaton(void* a, void* b, void* result) {
  const unsigned first = *static_cast<unsigned char*>(a), then = *static_cast<unsigned char*>(b);
  unsigned both = 0;
  for (int k = 0; k < 8; k += 2) both |= (then >> 2 * (first >> k & 3) & 3) << k;
  *static_cast<unsigned char*>(result) = both;
}
