// A work-group of 16x16 computes a tile of the result, each work-item RM x RN of it in registers.
// Slices of TK along the depth go through local memory; the next is fetched while one is used.

#define TM (16 * RM)
#define TN (16 * RN)
#define TK (RM == 8 && RN == 8 ? 8 : 16)  // with more, the largest tile takes too many registers
#define FETCHES(count) ((count) * TK / 16)

// Where in a slice the i-th fetch of work-item t lies. Neighbours fetch neighbours in memory.
#define ALONG(deep, side, t, i) ((deep) ? (t) / TK + (i) * (256 / TK) : (t) % (side))
#define DEEP(deep, side, t, i) ((deep) ? (t) % TK : (t) / (side) + (i) * (256 / (side)))
// A work-item's rows and columns come in runs of four, so that local loads are vectors.
#define OWNED(count, t, i) ((count) < 4 ? (t) : (i) / 4 * 64 + (t) * 4 + (i) % 4)

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

#define FETCH(k0) \
    UNROLLED(i, FETCHES(RM)) { \
        const idx m = m0 + ALONG(LEFT_IS_DEEP, TM, t, i), k = k0 + DEEP(LEFT_IS_DEEP, TM, t, i); \
        const bool inside = (ROWS_FIT || m < rows) && (DEPTH % TK == 0 || k < DEPTH); \
        next_left[i] = inside ? load_left(ARGS, b, m, k) : 0; \
    } \
    UNROLLED(i, FETCHES(RN)) { \
        const idx n = n0 + ALONG(RIGHT_IS_DEEP, TN, t, i), k = k0 + DEEP(RIGHT_IS_DEEP, TN, t, i); \
        const bool inside = (COLUMNS % TN == 0 || n < COLUMNS) && (DEPTH % TK == 0 || k < DEPTH); \
        next_right[i] = inside ? load_right(ARGS, b, n, k) : 0; \
    }

kernel __attribute__((reqd_work_group_size(16, 16, 1))) void run(PARAMS, long count) {
    // Four spare columns spread a transposing store over the banks.
    local acc_t left[2][TK][TM + 4] __attribute__((aligned(16)));
    local acc_t right[2][TK][TN + 4] __attribute__((aligned(16)));

    const idx rows = count, across = (COLUMNS + TN - 1) / TN, down = (rows + TM - 1) / TM;
    const idx group = get_group_id(0), b = group / across / down;
    const idx m0 = group / across % down * TM, n0 = group % across * TN;
    const uint tx = get_local_id(0) & 15, ty = get_local_id(1) & 15, t = ty * 16 + tx;

    acc_t sum[RM][RN], next_left[RM], next_right[RN];
    UNROLLED(i, RM) UNROLLED(j, RN) sum[i][j] = 0;
    if (DEPTH > 0) { FETCH(0) }

    int side = 0;
    for (idx k0 = 0; k0 < DEPTH; k0 += TK, side ^= 1) {
        UNROLLED(i, FETCHES(RM))
            left[side][DEEP(LEFT_IS_DEEP, TM, t, i)][ALONG(LEFT_IS_DEEP, TM, t, i)] = next_left[i];
        UNROLLED(i, FETCHES(RN))
            right[side][DEEP(RIGHT_IS_DEEP, TN, t, i)][ALONG(RIGHT_IS_DEEP, TN, t, i)] = next_right[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (k0 + TK < DEPTH) { FETCH(k0 + TK) }
        UNROLLED(k, TK) {
            acc_t x[RM], y[RN];
            UNROLLED(i, RM) x[i] = left[side][k][OWNED(RM, ty, i)];
            UNROLLED(j, RN) y[j] = right[side][k][OWNED(RN, tx, j)];
            UNROLLED(i, RM) UNROLLED(j, RN) sum[i][j] += x[i] * y[j];
        }
    }

    UNROLLED(i, RM) UNROLLED(j, RN) {
        const idx m = m0 + OWNED(RM, ty, i), n = n0 + OWNED(RN, tx, j);
        if ((ROWS_FIT || m < rows) && (COLUMNS % TN == 0 || n < COLUMNS))
            finish(ARGS, b, m, n, sum[i][j]);
    }
}
