// MD5 (RFC 1321) as a reachlab tool: bytes in, 32 hexadecimal digits out. build.sh builds it.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// floor(|sin(i + 1)| * 2^32)
static const uint32_t SINES[64] = {
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391,
};
static const uint8_t SHIFTS[4][4] = {{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};

static void process_block(uint32_t state[4], const uint8_t *block) {
    uint32_t words[16], a = state[0], b = state[1], c = state[2], d = state[3];
    memcpy(words, block, 64);  // WASM and MD5 are both little-endian.
#pragma clang loop unroll(full)
    for (int step = 0; step < 64; step++) {
        uint32_t mixed;
        switch (step / 16) {
            case 0: mixed = ((b & c) | (~b & d)) + words[step]; break;
            case 1: mixed = ((d & b) | (~d & c)) + words[(5 * step + 1) % 16]; break;
            case 2: mixed = (b ^ c ^ d) + words[(3 * step + 5) % 16]; break;
            default: mixed = (c ^ (b | ~d)) + words[7 * step % 16];
        }
        uint32_t next = b + __builtin_rotateleft32(a + mixed + SINES[step], SHIFTS[step / 16][step % 4]);
        a = d, d = c, c = b, b = next;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
}

// reachlab calls this to allocate the input buffer. It is never freed: each call gets a new instance.
__attribute__((export_name("alloc"))) void *alloc(uint32_t size) { return malloc(size); }

__attribute__((export_name("md5"))) uint64_t md5(const uint8_t *input, uint32_t length) {
    uint32_t state[4] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476}, rest = length % 64;
    for (uint32_t offset = 0; offset < length - rest; offset += 64) process_block(state, input + offset);

    uint8_t tail[128] = {0};
    uint32_t tail_length = rest < 56 ? 64 : 128;
    uint64_t bits = (uint64_t)length * 8;
    memcpy(tail, input + length - rest, rest);
    tail[rest] = 0x80;
    memcpy(tail + tail_length - 8, &bits, 8);
    for (uint32_t offset = 0; offset < tail_length; offset += 64) process_block(state, tail + offset);

    static char digits[32];
    for (int i = 0; i < 32; i++) digits[i] = "0123456789abcdef"[((uint8_t *)state)[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return (uint64_t)(uintptr_t)digits << 32 | sizeof digits;  // The reply: its address, then its length.
}
