static unsigned char *top;

static void *create_and_execute(void *unused) {
    top = __builtin_frame_address(0);
    call_t *call = prepare();
    reset(call, 0xFF);
    execute(call);
    return NULL;
}

/* The thread's stack is painted, and the lowest byte that changed tells how much was used. */
static void show(void) {
    size_t size = 64 << 20;
    unsigned char *stack = memset(aligned_alloc(PAGE, size), CANARY, size), *lowest = stack;
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, size);
    CHECK(pthread_create(&thread, &attributes, create_and_execute, NULL));
    pthread_join(thread, NULL);
    while (*lowest == CANARY) lowest++;
    if (top - lowest > LIMIT) FAULT("%td bytes of stack were used; the limit is %d", top - lowest, LIMIT);
}
