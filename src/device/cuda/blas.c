// cuBLASLt's matrices are column-major, so our C = A B is asked for as its transpose: C^T = B^T A^T.
//
// An algorithm is chosen for the shapes alone, as if every operand had its densest aligned stride, and with no
// reduction that uses atomics. So a product gives the same bits wherever its operands lie.
#include "device/cuda/blas.h"

#include "base/library.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "device/cuda/state.h"

#include <cublasLt.h>

// clang-format off
#define BLAS_FUNCTIONS(X) \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) X(cublasLtMatmul) X(cublasLtMatmulDescCreate) \
    X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute) X(cublasLtMatrixLayoutCreate) \
    X(cublasLtMatrixLayoutDestroy) X(cublasLtMatrixLayoutSetAttribute) X(cublasLtMatmulPreferenceCreate) \
    X(cublasLtMatmulPreferenceDestroy) X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulAlgoGetHeuristic)
// clang-format on
#define LIBRARY_NAME(major) \
    OW_POSIX_OR_WINDOWS("libcublasLt.so." OW_QUOTED(major), "cublasLt64_" OW_QUOTED(major) ".dll")
#define BLAS(cuda, function, ...) check(cuda, (cuda)->blas->function(__VA_ARGS__), #function)

enum { OPERANDS = 3, REMEMBERED = 1024 };

typedef struct {
    int32_t m, n, k, dtype, a_transposed, b_transposed;
} shape;

// The descriptors are made once, and set anew for each product, which allocates nothing.
struct ow_blas {
    BLAS_FUNCTIONS(OW_FUNCTION_MEMBER)
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t layouts[OPERANDS]; // of B, A and C
    cublasLtMatmulPreference_t preference;
    struct {
        shape key;
        cublasLtMatmulAlgo_t algorithm;
    } chosen[REMEMBERED];
};

static bool check(ow_cuda *cuda, cublasStatus_t status, const char *call) {
    if (status != CUBLAS_STATUS_SUCCESS)
        ow_cuda_fail(cuda, "the GPU failed in %s: %s", call, cuda->blas->cublasLtGetStatusString(status));
    return status == CUBLAS_STATUS_SUCCESS;
}

static void set_preferences(ow_cuda *cuda) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    cublasLtMatmulPreference_t preference = cuda->blas->preference;
    const uint64_t workspace = OW_BLAS_WORKSPACE;
    const uint32_t alignment = OW_BLAS_ALIGNMENT, reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    BLAS(cuda, cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace,
         sizeof workspace);
    BLAS(cuda, cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         &reductions, sizeof reductions);
    for (size_t i = 0; i < OW_COUNT(alignments); i++)
        BLAS(cuda, cublasLtMatmulPreferenceSetAttribute, preference, alignments[i], &alignment, sizeof alignment);
}

ow_status ow_blas_open(ow_cuda *cuda, ow_error *error) {
    struct ow_blas *api = cuda->blas = ow_alloc(1, sizeof *api);
    if (!api)
        return ow_out_of_memory(error);
    const ow_symbol symbols[] = {BLAS_FUNCTIONS(OW_FUNCTION_SYMBOL)};
    if (ow_library_load(LIBRARY_NAME(CUBLAS_VER_MAJOR), symbols, OW_COUNT(symbols), error) != OW_OK)
        return ow_refuse(
            error,
            "cannot load cuBLASLt (%s); install the cuBLAS of CUDA %d, and put its folder in " OW_POSIX_OR_WINDOWS(
                "LD_LIBRARY_PATH", "PATH"),
            error->message, CUBLAS_VER_MAJOR);
    // CUBLAS_COMPUTE_32F keeps f32 factors whole: TF32 would have to be asked for.
    bool ok = BLAS(cuda, cublasLtCreate, &api->handle) &&
              BLAS(cuda, cublasLtMatmulDescCreate, &api->product, CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
              BLAS(cuda, cublasLtMatmulPreferenceCreate, &api->preference);
    for (int i = 0; ok && i < OPERANDS; i++)
        ok = BLAS(cuda, cublasLtMatrixLayoutCreate, &api->layouts[i], CUDA_R_32F, 1, 1, 1);
    if (ok)
        set_preferences(cuda);
    return cuda->status == OW_OK ? OW_OK : ow_refuse(error, "%s", cuda->failure.message);
}

void ow_blas_close(ow_cuda *cuda) {
    struct ow_blas *api = cuda->blas;
    for (int i = 0; api && i < OPERANDS && api->layouts[i]; i++)
        api->cublasLtMatrixLayoutDestroy(api->layouts[i]);
    if (api && api->preference)
        api->cublasLtMatmulPreferenceDestroy(api->preference);
    if (api && api->product)
        api->cublasLtMatmulDescDestroy(api->product);
    if (api && api->handle)
        api->cublasLtDestroy(api->handle);
    ow_free(api);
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
static const cublasLtMatmulAlgo_t *algorithm_for(ow_cuda *cuda, const ow_cuda_product *product) {
    struct ow_blas *blas = cuda->blas;
    const shape key = {
        product->c.rows,           product->c.cols,       product->a_transposed ? product->a.rows : product->a.cols,
        (int32_t)product->a.dtype, product->a_transposed, product->b_transposed};
    const uint64_t sizes = ow_mix(ow_mix((uint64_t)key.m, (uint64_t)key.n), (uint64_t)key.k);
    const size_t slot =
        ow_mix(sizes, (uint64_t)key.dtype << 2 | (uint64_t)key.a_transposed << 1 | (uint64_t)key.b_transposed) %
        REMEMBERED;
    if (memcmp(&blas->chosen[slot].key, &key, sizeof key) == 0)
        return &blas->chosen[slot].algorithm;
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    describe_operands(cuda, product, true);
    if (!BLAS(cuda, cublasLtMatmulAlgoGetHeuristic, blas->handle, blas->product, blas->layouts[0], blas->layouts[1],
              blas->layouts[2], blas->layouts[2], blas->preference, 1, &best, &found) ||
        found == 0) {
        ow_cuda_fail(cuda, "cuBLASLt has no algorithm for a product of %d x %d x %d", key.m, key.n, key.k);
        return NULL;
    }
    blas->chosen[slot].key = key;
    blas->chosen[slot].algorithm = best.algo;
    return &blas->chosen[slot].algorithm;
}

void ow_blas_multiply(ow_cuda *cuda, const ow_cuda_product *product, void *workspace) {
    const struct ow_blas *blas = cuda->blas;
    const int32_t first = product->b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int32_t second = product->a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const float keep = product->add ? 1 : 0;
    BLAS(cuda, cublasLtMatmulDescSetAttribute, blas->product, CUBLASLT_MATMUL_DESC_TRANSA, &first, sizeof first);
    BLAS(cuda, cublasLtMatmulDescSetAttribute, blas->product, CUBLASLT_MATMUL_DESC_TRANSB, &second, sizeof second);
    const cublasLtMatmulAlgo_t *algorithm = algorithm_for(cuda, product);
    if (!algorithm)
        return;
    describe_operands(cuda, product, false);
    BLAS(cuda, cublasLtMatmul, blas->handle, blas->product, &product->scale, product->b.data, blas->layouts[0],
         product->a.data, blas->layouts[1], &keep, product->c.data, blas->layouts[2], product->c.data, blas->layouts[2],
         algorithm, workspace, OW_BLAS_WORKSPACE, ow_cuda_compute_stream(cuda));
}
