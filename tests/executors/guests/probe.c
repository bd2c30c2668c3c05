// Simulates failures. The input is an action name, padded to eight bytes, followed by a text.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint64_t pack_reply(const void *bytes, uint32_t length) { return (uint64_t)(uintptr_t)bytes << 32 | length; }

__attribute__((export_name("alloc"))) void *alloc(uint32_t size) { return malloc(size); }

__attribute__((export_name("probe"))) uint64_t probe(const char *input, uint32_t length) {
    if (!memcmp(input, "fail", 4)) return pack_reply(FAILURE, strlen(FAILURE)) | 1u << 31;
    if (!memcmp(input, "crash", 5)) abort();
    if (!memcmp(input, "flood", 5)) return pack_reply(malloc(FLOOD_BYTES), FLOOD_BYTES);
    if (!memcmp(input, "hang", 4)) sleep(600);
    if (!memcmp(input, "sleep", 5)) usleep(SLEEP_SECONDS * 1e6);
    return pack_reply(input + 8, length - 8);
}
