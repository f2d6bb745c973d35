// The little of NCCL's binary interface that the link uses, so that building needs no NCCL.
#pragma once

#include <cuda.h>

enum { OW_NCCL_SUCCESS = 0, OW_NCCL_IN_PROGRESS = 7 }; // ncclResult_t
enum { OW_NCCL_FLOAT32 = 7 };                          // ncclDataType_t
enum { OW_NCCL_SUM = 0 };                              // ncclRedOp_t
enum { OW_NCCL_OLDEST = 21400 };                       // 2.14 was the first whose calls need not block
#define OW_NCCL_MAGIC 0xcafebeefu

typedef struct ncclComm ow_nccl_comm;

typedef struct {
    char bytes[128];
} ow_nccl_id;

// ncclConfig_t as OW_NCCL_OLDEST has it. Later versions append to it, and go by `size` and `version`.
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking;
} ow_nccl_config;

int ncclGetVersion(int *version);
const char *ncclGetErrorString(int result);
int ncclGetUniqueId(ow_nccl_id *id);
int ncclCommInitRankConfig(ow_nccl_comm **comm, int ranks, ow_nccl_id id, int rank, ow_nccl_config *config);
int ncclCommGetAsyncError(ow_nccl_comm *comm, int *result);
int ncclAllReduce(const void *from, void *to, size_t count, int type, int reduction, ow_nccl_comm *comm,
                  CUstream stream);
int ncclCommAbort(ow_nccl_comm *comm);
