static void compare(tensor_t *t) {
    size_t count = sizeof expected / sizeof *expected, wrong = 0;
    dnnl_memory_desc_t md;
    const dnnl_dims_t *dims, *strides;
    int rank;
    RESULT_TYPE *got = malloc(count * sizeof *got);
    CHECK(dnnl_memory_desc_query(t->plain, dnnl_query_ndims_s32, &rank));
    CHECK(dnnl_memory_desc_query(t->plain, dnnl_query_dims, &dims));
    CHECK(dnnl_memory_desc_query(t->plain, dnnl_query_strides, &strides));
    CHECK(dnnl_memory_desc_create_with_strides(&md, rank, *dims, RESULT_DNNL_TYPE, *strides));
    convert(t->md, t->data, md, got);
    for (size_t i = 0; i < count; i++) {
        if (isinf(allowed[i]) || got[i] == expected[i] || (isnan(1. * got[i]) && isnan(expected[i]))) continue;
        if (!(fabs(got[i] - expected[i]) <= allowed[i]) && wrong++ < 8)
            printf("%s[%zu] is %.9g, not %.9g +- %.2g\n", t->name, i, 1. * got[i], expected[i], allowed[i]);
    }
    if (wrong) FAULT("%zu of the %zu values of %s are wrong", wrong, count, t->name);
    free(got);
}

/* The first call, then calls that follow others on zeros, at other addresses and at the same. */
static void show(void) {
    call_t *call = prepare(), *other = prepare();
    other->primitive = call->primitive;
    for (int round = 0; round < 4; round++) {
        call_t *before = round % 2 ? other : call, *checked = round == 3 ? other : call;
        if (round || STARTS_ON_ZEROS) {
            EACH(t, before) memset(t->data, 0, t->size);
            execute(before);
        }
        reset(checked, 0xFF);
        execute(checked);
        compare(tensor(checked, OUTPUT));
    }
}
