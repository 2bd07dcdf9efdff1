/* Ferry's public functions. A program needs none of them to pass GPU buffers to MPI. */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#ifdef __cplusplus
extern "C" {
#endif

/* The value of one of this process's counters, or -1 for a name that is not one:
 *
 *   sent.ROUTE, received.ROUTE   messages that took self, ipc, shared, staged or eager
 *   collectives.ROUTE            collective calls with a GPU buffer on this rank
 *   pinned_bytes, device_bytes   memory that Ferry's pools have taken
 *   kernel_launches              launches of Ferry's own kernels
 *
 * Any thread may call it at any time. */
long long ferry_counter(const char* name);

#ifdef __cplusplus
}
#endif

#endif
