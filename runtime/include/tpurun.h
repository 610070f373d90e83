/* libtpurun: rendezvous and collectives for the workers of a tpurun job. Without tpurun, a program is a
 * world of one. Every function and constant here keeps its meaning for as long as the soname does. */
#ifndef TPURUN_H
#define TPURUN_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(modernize-use-using, performance-enum-size): this is C. */

typedef enum tpurun_status {
  TPURUN_OK = 0,
  TPURUN_INVALID = 1,    /* A wrong argument. Nothing was sent, and the group can still be used. */
  TPURUN_FAILED = 2,     /* A peer is gone or made another call. Every later call on the group fails too. */
  TPURUN_INTERRUPTED = 3 /* The interrupt check said so. The group has failed. */
} tpurun_status;

typedef enum tpurun_type {
  TPURUN_FLOAT32 = 0,
  TPURUN_FLOAT64 = 1,
  TPURUN_FLOAT16 = 2,
  TPURUN_BFLOAT16 = 3,
  TPURUN_INT8 = 4,
  TPURUN_INT32 = 5,
  TPURUN_INT64 = 6,
  TPURUN_UINT8 = 7
} tpurun_type;

typedef enum tpurun_op {
  TPURUN_SUM = 0,
  TPURUN_PRODUCT = 1,
  TPURUN_MIN = 2,
  TPURUN_MAX = 3,
  TPURUN_AVERAGE = 4 /* Of integers, it is rounded toward zero. */
} tpurun_op;

/* Wherever a group is taken, NULL is the world of all workers, which is joined on first use. A forked
 * child cannot use a group. */
typedef struct tpurun_group tpurun_group;

/* Why this thread's last call failed. */
const char* tpurun_last_error(void);

int tpurun_rank(void);
int tpurun_world_size(void);
/* This worker is making progress; this worker's work is complete. */
void tpurun_heartbeat(void);
void tpurun_done(void);

/* The job's store, which tpurun keeps for one attempt. A value has at most 1 MiB. `get` waits until the key
 * has been put; its value is valid until this thread's next `get`. */
tpurun_status tpurun_put(const char* key, const void* value, size_t bytes);
tpurun_status tpurun_get(const char* key, const void** value, size_t* bytes);
/* The barrier of `tpurun-ctl barrier`, for all workers. A group's own is much faster. */
tpurun_status tpurun_job_barrier(void);

/* Waits until `size` processes have joined under this name, each with another `rank` from 0. `job_ranks` may
 * be NULL; if it lists the worker behind each rank, tpurun can say who is missing. */
tpurun_status tpurun_group_join(const char* name, int rank, int size, const int* job_ranks,
                                tpurun_group** group);
/* Frees the group. No call on it may be in progress. */
void tpurun_group_leave(tpurun_group* group);
/* From now on a call fails once it has waited this long without progress; 0, the default, is no limit. */
tpurun_status tpurun_group_set_timeout(tpurun_group* group, double seconds);
/* Fails the group's calls on every rank. It may be called from any thread. */
void tpurun_group_abort(tpurun_group* group);

/* A blocked call on the main thread runs `check` after each signal and ten times a second, and returns
 * TPURUN_INTERRUPTED if it gives other than 0. */
void tpurun_set_interrupt_check(int (*check)(void));

/* Every rank of a group must make the same collective calls in the same order. Counts are of elements.
 * 16-bit floats are summed as float32 and rounded once. Integers wrap, but not within an average. */
tpurun_status tpurun_barrier(tpurun_group* group);
tpurun_status tpurun_all_reduce(tpurun_group* group, void* data, size_t count, tpurun_type type,
                                tpurun_op op);
/* Only the root's `data` changes. */
tpurun_status tpurun_reduce(tpurun_group* group, void* data, size_t count, tpurun_type type, tpurun_op op,
                            int root);
tpurun_status tpurun_broadcast(tpurun_group* group, void* data, size_t count, tpurun_type type, int root);
/* `out` holds a block of `count` for each rank, and `in` may be this rank's block of it. */
tpurun_status tpurun_all_gather(tpurun_group* group, void* out, const void* in, size_t count,
                                tpurun_type type);
/* `in` holds a block of `count` for each rank, and `out` may be this rank's block of it. */
tpurun_status tpurun_reduce_scatter(tpurun_group* group, void* out, const void* in, size_t count,
                                    tpurun_type type, tpurun_op op);
/* Both hold a block of `count` for each rank; or, in the uneven form, one of each listed count. */
tpurun_status tpurun_all_to_all(tpurun_group* group, void* out, const void* in, size_t count,
                                tpurun_type type);
tpurun_status tpurun_all_to_all_uneven(tpurun_group* group, void* out, const size_t* out_counts,
                                       const void* in, const size_t* in_counts, tpurun_type type);

/* Messages from one rank to another arrive in order, and the tag is only checked. A large send waits for
 * its receive. Other threads may make other calls on the group meanwhile. */
tpurun_status tpurun_send(tpurun_group* group, const void* data, size_t count, tpurun_type type, int to,
                          int tag);
tpurun_status tpurun_recv(tpurun_group* group, void* data, size_t count, tpurun_type type, int from, int tag);

/* NOLINTEND(modernize-use-using, performance-enum-size) */
#ifdef __cplusplus
}
#endif
#endif
