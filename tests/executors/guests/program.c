// A standard WASI program that does not use reachlab's calling convention.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int copy_stream(FILE *from, FILE *to) {
    if (!from || !to) return perror("cannot open"), 1;
    for (int c; (c = fgetc(from)) != EOF;) fputc(c, to);
    return fclose(to);
}

int main(int argc, char **argv) {
    const char *command = argv[1], *name = argc > 2 ? argv[2] : "";
    static char block[65536];
    if (!strcmp(command, "cat")) return copy_stream(stdin, stdout);
    if (!strcmp(command, "read")) return copy_stream(fopen(name, "r"), stdout);
    if (!strcmp(command, "write")) return copy_stream(stdin, fopen(name, "w"));
    if (!strcmp(command, "env")) return printf("%s", getenv(name) ? getenv(name) : "unset") < 0;
    if (!strcmp(command, "flood")) for (;;) fwrite(block, 1, sizeof block, stdout);
    if (!strcmp(command, "leak")) for (;;) { char *volatile buffer = malloc(1 << 20); if (!buffer) abort(); }
    for (volatile int spin = 1; spin;) {}
}
