/* An output must be as a reorder leaves it: padding is zero, and gaps between rows are untouched. */
static void show(void) {
    call_t *call = prepare();
    reset(call, 0x7E);
    tensor_t *t = tensor(call, OUTPUT);
    unsigned char *values = malloc(dnnl_memory_desc_get_size(t->plain)), *right = malloc(t->size);
    memcpy(right, t->data, t->size);
    execute(call);
    convert(t->md, t->data, t->plain, values);
    convert(t->plain, values, t->md, right);
    for (size_t i = 0; i < t->size; i++)
        if (t->data[i] != right[i] && (t->data[i] != 0x80 || right[i])) /* -0 is zero too */
            FAULT("byte %zu of %s is 0x%02x, not 0x%02x", i, t->name, t->data[i], right[i]);
}
