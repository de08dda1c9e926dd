typedef struct {
    call_t *call;
    unsigned char *first;
} caller_t;

static pthread_barrier_t together;

/* What outputs and scratchpad held before must not matter, nor may the timing of threads. */
static void run_and_compare(caller_t *caller, int round) {
    static const int fills[] = {0xFF, 0x7E, 0xFE, 0x00};
    tensor_t *t = tensor(caller->call, OUTPUT);
    size_t size = dnnl_memory_desc_get_size(t->plain);
    unsigned char *now = calloc(size, 1);
    reset(caller->call, fills[round % 4]);
    if (round) pthread_barrier_wait(&together);
    execute(caller->call);
    convert(t->md, t->data, t->plain, now);
    if (!round) caller->first = now;
    for (size_t i = 0; i < size; i++)
        if (now[i] != caller->first[i])
            FAULT("byte %zu of %s, in row-major order, differs between calls 1 and %d", i, t->name, round + 1);
    if (round) free(now);
}

static void *keep_calling(void *caller) {
    for (int round = 1; round < LIMIT; round++) run_and_compare(caller, round);
    return NULL;
}

/* A second caller shares the primitive, and has buffers of its own, with zeros as inputs. */
static void show(void) {
    caller_t callers[CALLERS];
    pthread_t threads[CALLERS];
    pthread_barrier_init(&together, NULL, CALLERS);
    for (int i = 0; i < CALLERS; i++) {
        callers[i].call = prepare();
        callers[i].call->primitive = callers[0].call->primitive;
        if (i) EACH(t, callers[i].call) memset(t->initial, 0, t->size);
        run_and_compare(&callers[i], 0);
    }
    for (int i = 0; i < CALLERS; i++) pthread_create(&threads[i], NULL, keep_calling, &callers[i]);
    for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
}
