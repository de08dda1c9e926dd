// The least ITT collector: it prints each task. ittnotify finds these functions by name.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int enabled; const char *name; void *reserved[4]; } domain;
typedef struct { const char *text; void *reserved[4]; } handle;
typedef struct { unsigned long long parts[3]; } id;

const char *__itt_api_version(void) { return "test collector"; }

domain *__itt_domain_create(const char *name) {
    return memcpy(malloc(sizeof(domain)), &(domain){1, strdup(name)}, sizeof(domain));
}

handle *__itt_string_handle_create(const char *text) {
    return memcpy(malloc(sizeof(handle)), &(handle){strdup(text)}, sizeof(handle));
}

void __itt_task_begin(const domain *in, id task, id parent, const handle *name) {
    printf("begin %s %s\n", in->name, name->text);
}

void __itt_task_end(const domain *in) { printf("end %s\n", in->name); }
