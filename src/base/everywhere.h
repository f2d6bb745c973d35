// Marks a small function that GPU kernels call too.
#pragma once

#ifdef __CUDACC__
#define OW_EVERYWHERE __host__ __device__ static inline
#else
#define OW_EVERYWHERE static inline
#endif
