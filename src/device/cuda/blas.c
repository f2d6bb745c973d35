// cuBLASLt's matrices are column-major, so our C = A B is asked for as its transpose: C^T = B^T A^T.
//
// An algorithm is chosen for the shapes alone, as if every operand had its densest aligned stride, and with no
// reduction that uses atomics. So a product gives the same bits wherever its operands lie.
#include "device/cuda/blas.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "device/cuda/blas_abi.h"
#include "device/cuda/locate.h"
#include "device/cuda/state.h"

#include <stdio.h>

enum { OW_BLAS_CONSTANTS(OW_CONSTANT_VALUE) };

#define LIBRARY_NAME(major) OW_POSIX_OR_WINDOWS("libcublasLt.so." #major, "cublasLt64_" #major ".dll")
#define BLAS(cuda, function, ...) check(cuda, (cuda)->blas->api.function(__VA_ARGS__), #function)

enum { OPERANDS = 3, REMEMBERED = 1024 };

typedef struct {
    int32_t m, n, k, form; // the last has the dtypes, and what is transposed
} shape;

typedef struct {
    OW_BLAS_FUNCTIONS(OW_FUNCTION_MEMBER)
} blas_api;

typedef struct {
    shape key;
    cublasLtMatmulAlgo_t algorithm;
    int64_t strides[OPERANDS]; // the latest that it was found to take
} choice;

// The descriptors are made once, and set anew for each product, which allocates nothing.
struct ow_blas {
    blas_api api;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t layouts[OPERANDS]; // of B, A and C
    cublasLtMatmulPreference_t preference;
    choice chosen[REMEMBERED];
};

static bool check(ow_cuda *cuda, cublasStatus_t status, const char *call) {
    if (status != CUBLAS_STATUS_SUCCESS)
        ow_cuda_fail(cuda, "the GPU failed in %s: %s", call, cuda->blas->api.cublasLtGetStatusString(status));
    return status == CUBLAS_STATUS_SUCCESS;
}

static void set_preferences(ow_cuda *cuda) {
    static const int alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    cublasLtMatmulPreference_t preference = cuda->blas->preference;
    const uint64_t workspace = ow_blas_workspace_bytes(cuda);
    const uint32_t alignment = OW_BLAS_ALIGNMENT, reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    BLAS(cuda, cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace,
         sizeof workspace);
    BLAS(cuda, cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         &reductions, sizeof reductions);
    for (size_t i = 0; i < OW_COUNT(alignments); i++)
        BLAS(cuda, cublasLtMatmulPreferenceSetAttribute, preference, alignments[i], &alignment, sizeof alignment);
}

// Version 12 runs on every driver that oneway does, and 13 on those for CUDA 13.
static ow_status load(blas_api *api, int newest, ow_nvidia_library *found, ow_error *error) {
    static const char *const names[] = {LIBRARY_NAME(13), LIBRARY_NAME(12), NULL};
    const ow_symbol symbols[] = {OW_BLAS_FUNCTIONS(OW_FUNCTION_SYMBOL)};
    if (ow_nvidia_load(names + (newest < 13), symbols, OW_COUNT(symbols), &found->where, error) != OW_OK)
        return ow_refuse(error, "cannot load cuBLASLt (%s); run: pip install --upgrade nvidia-cublas-cu12",
                         error->message);
    const size_t version = api->cublasLtGetVersion();
    snprintf(found->version, sizeof found->version, "%d.%d.%d", (int)(version / 10000), (int)(version / 100 % 100),
             (int)(version % 100));
    return OW_OK;
}

ow_status ow_blas_find(int newest, ow_nvidia_library *found, ow_error *error) {
    return load(&(blas_api){0}, newest, found, error);
}

ow_status ow_blas_open(ow_cuda *cuda, ow_error *error) {
    struct ow_blas *blas = cuda->blas = ow_alloc(1, sizeof *blas);
    if (!blas)
        return ow_out_of_memory(error);
    OW_TRY(load(&blas->api, cuda->api.major, &(ow_nvidia_library){0}, error));
    // CUBLAS_COMPUTE_32F keeps f32 factors whole: TF32 would have to be asked for.
    bool ok = BLAS(cuda, cublasLtCreate, &blas->handle) &&
              BLAS(cuda, cublasLtMatmulDescCreate, &blas->product, CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
              BLAS(cuda, cublasLtMatmulPreferenceCreate, &blas->preference);
    for (int i = 0; ok && i < OPERANDS; i++)
        ok = BLAS(cuda, cublasLtMatrixLayoutCreate, &blas->layouts[i], CUDA_R_32F, 1, 1, 1);
    if (ok)
        set_preferences(cuda);
    return OW_OK;
}

void ow_blas_close(ow_cuda *cuda) {
    struct ow_blas *blas = cuda->blas;
    for (int i = 0; blas && i < OPERANDS && blas->layouts[i]; i++)
        blas->api.cublasLtMatrixLayoutDestroy(blas->layouts[i]);
    if (blas && blas->preference)
        blas->api.cublasLtMatmulPreferenceDestroy(blas->preference);
    if (blas && blas->product)
        blas->api.cublasLtMatmulDescDestroy(blas->product);
    if (blas && blas->handle)
        blas->api.cublasLtDestroy(blas->handle);
    ow_free(blas);
}

static void describe_operands(ow_cuda *cuda, const ow_cuda_product *product, bool as_if_dense) {
    const ow_tensor *tensors[OPERANDS] = {&product->b, &product->a, &product->c};
    for (int i = 0; i < OPERANDS; i++) {
        const ow_tensor *tensor = tensors[i];
        cublasLtMatrixLayout_t layout = cuda->blas->layouts[i];
        const uint32_t type = tensor->dtype == OW_BF16 ? CUDA_R_16BF : CUDA_R_32F;
        const uint64_t rows = (uint64_t)tensor->cols, cols = (uint64_t)tensor->rows;
        const int64_t stride = as_if_dense ? ow_blas_stride(tensor->dtype, tensor->cols) : tensor->stride;
        const int64_t leading = stride / (int64_t)ow_row_bytes(tensor->dtype, 1);
        BLAS(cuda, cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_TYPE, &type, sizeof type);
        BLAS(cuda, cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_ROWS, &rows, sizeof rows);
        BLAS(cuda, cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_COLS, &cols, sizeof cols);
        BLAS(cuda, cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_LD, &leading, sizeof leading);
    }
}

// NULL, with a failure kept, if there is none.
static choice *algorithm_for(ow_cuda *cuda, const ow_cuda_product *product) {
    struct ow_blas *blas = cuda->blas;
    const shape key = {product->c.rows, product->c.cols, product->a_transposed ? product->a.rows : product->a.cols,
                       (product->a.dtype == OW_BF16) << 3 | (product->c.dtype == OW_BF16) << 2 |
                           product->a_transposed << 1 | product->b_transposed};
    const uint64_t sizes = ow_mix(ow_mix((uint64_t)key.m, (uint64_t)key.n), (uint64_t)key.k);
    const size_t slot = ow_mix(sizes, (uint64_t)key.form) % REMEMBERED;
    if (memcmp(&blas->chosen[slot].key, &key, sizeof key) == 0)
        return &blas->chosen[slot];
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    describe_operands(cuda, product, true);
    if (!BLAS(cuda, cublasLtMatmulAlgoGetHeuristic, blas->handle, blas->product, blas->layouts[0], blas->layouts[1],
              blas->layouts[2], blas->layouts[2], blas->preference, 1, &best, &found) ||
        found == 0) {
        ow_cuda_fail(cuda, "cuBLASLt has no algorithm for a product of %d x %d x %d", key.m, key.n, key.k);
        return NULL;
    }
    blas->chosen[slot] = (choice){key, best.algo};
    return &blas->chosen[slot];
}

// Of the operands as they are described now.
static bool takes_strides(ow_cuda *cuda, choice *chosen, const ow_cuda_product *product) {
    const struct ow_blas *blas = cuda->blas;
    const int64_t strides[OPERANDS] = {product->b.stride, product->a.stride, product->c.stride};
    cublasLtMatmulHeuristicResult_t checked = {0};
    if (product->a.stride < (int64_t)ow_row_bytes(product->a.dtype, product->a.cols)) // a convolution's rows overlap
        return false;
    if (memcmp(chosen->strides, strides, sizeof strides) == 0 ||
        (ow_blas_is_dense(&product->a) && ow_blas_is_dense(&product->b) && ow_blas_is_dense(&product->c)))
        return true;
    if (blas->api.cublasLtMatmulAlgoCheck(blas->handle, blas->product, blas->layouts[0], blas->layouts[1],
                                          blas->layouts[2], blas->layouts[2], &chosen->algorithm,
                                          &checked) != CUBLAS_STATUS_SUCCESS ||
        checked.workspaceSize > ow_blas_workspace_bytes(cuda))
        return false;
    memcpy(chosen->strides, strides, sizeof strides);
    return true;
}

static bool launch(ow_cuda *cuda, const ow_cuda_product *product, void *workspace) {
    const struct ow_blas *blas = cuda->blas;
    const int32_t first = product->b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int32_t second = product->a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const float keep = product->add ? 1 : 0;
    BLAS(cuda, cublasLtMatmulDescSetAttribute, blas->product, CUBLASLT_MATMUL_DESC_TRANSA, &first, sizeof first);
    BLAS(cuda, cublasLtMatmulDescSetAttribute, blas->product, CUBLASLT_MATMUL_DESC_TRANSB, &second, sizeof second);
    choice *chosen = algorithm_for(cuda, product);
    if (!chosen)
        return true;
    describe_operands(cuda, product, false);
    if (!takes_strides(cuda, chosen, product))
        return false;
    BLAS(cuda, cublasLtMatmul, blas->handle, blas->product, &product->scale, product->b.data, blas->layouts[0],
         product->a.data, blas->layouts[1], &keep, product->c.data, blas->layouts[2], product->c.data, blas->layouts[2],
         &chosen->algorithm, workspace, ow_blas_workspace_bytes(cuda), ow_cuda_compute_stream(cuda));
    return true;
}

bool ow_blas_multiply(ow_cuda *cuda, const ow_cuda_product *product, void *workspace) {
    if (cuda->blas && !launch(cuda, product, workspace))
        return false;
    const uint64_t bytes =
        ow_tensor_bytes(&product->a) + ow_tensor_bytes(&product->b) + (1 + product->add) * ow_tensor_bytes(&product->c);
    const double flops = 2.0 * product->a.rows * product->a.cols * product->c.cols;
    ow_cuda_tally(cuda, (ow_cuda_cost){bytes, flops, product->precision}, 1);
    return true;
}
