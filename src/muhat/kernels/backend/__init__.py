"""All that touches Numba itself: options, the cache, records and SIMD."""
