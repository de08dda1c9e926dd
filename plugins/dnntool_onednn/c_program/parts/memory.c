/* The inputs are read-only. Bytes that share a page with a buffer must keep their canary. */
static void try_once(void) {
    call_t *call = prepare();
    reset(call, 0xFF);
    EACH(t, call) if (t->role == IN && !IN_PLACE) mprotect(t->pages, t->span, PROT_READ);
    execute(call);
    EACH(t, call) for (unsigned char *at = t->pages; at < t->pages + t->span; at++)
        if ((at < t->data || at >= t->data + t->size) && *at != CANARY)
            FAULT("write at offset %td of %s, which has %zu bytes", at - t->data, t->name, t->size);
}

/* The library aligns the scratchpad to 128 bytes by itself, so its address decides what fits. */
static void show(void) {
    alarm(LIMIT);
    try_once();
    shift = 64;
    try_once();
}
