// One work-item for each element of the result. `count` is the number of rows.

kernel void run(PARAMS, long count) {
    const idx across = (COLUMNS + get_local_size(0) - 1) / get_local_size(0);
    const idx down = (count + get_local_size(1) - 1) / get_local_size(1);
    const idx group = get_group_id(0), b = group / across / down;
    const idx m = group / across % down * get_local_size(1) + get_local_id(1);
    const idx n = group % across * get_local_size(0) + get_local_id(0);
    if (m >= count || n >= COLUMNS) return;
    acc_t sum = 0;
    for (idx k = 0; k < DEPTH; k++) sum += load_left(ARGS, b, m, k) * load_right(ARGS, b, n, k);
    finish(ARGS, b, m, n, sum);
}
