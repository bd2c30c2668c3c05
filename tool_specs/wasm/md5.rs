//! MD5 (RFC 1321) as a reachlab tool: bytes in, 32 hexadecimal digits out. build.sh builds it.

const SHIFTS: [[u32; 4]; 4] = [[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]];

fn compute_digest(input: &[u8]) -> String {
    let sines: [u32; 64] = std::array::from_fn(|i| (((i + 1) as f64).sin().abs() * 4294967296.0) as u32);
    let mut padded = input.to_vec();
    padded.push(0x80);
    padded.resize((padded.len() + 8).next_multiple_of(64) - 8, 0);
    padded.extend((input.len() as u64 * 8).to_le_bytes());

    let mut state = [0x67452301u32, 0xefcdab89, 0x98badcfe, 0x10325476];
    for block in padded.chunks(64) {
        let [mut a, mut b, mut c, mut d] = state;
        for step in 0..64 {
            let (mixed, word_index) = match step / 16 {
                0 => (b & c | !b & d, step),
                1 => (d & b | !d & c, 5 * step + 1),
                2 => (b ^ c ^ d, 3 * step + 5),
                _ => (c ^ (b | !d), 7 * step),
            };
            let word = u32::from_le_bytes(std::array::from_fn(|i| block[word_index % 16 * 4 + i]));
            let sum = a.wrapping_add(mixed).wrapping_add(word).wrapping_add(sines[step]);
            (a, d, c, b) = (d, c, b, b.wrapping_add(sum.rotate_left(SHIFTS[step / 16][step % 4])));
        }
        for (total, increment) in state.iter_mut().zip([a, b, c, d]) {
            *total = total.wrapping_add(increment);
        }
    }
    state.iter().map(|word| format!("{:08x}", word.swap_bytes())).collect()
}

/// reachlab calls this to allocate the input buffer. It is never freed: each call gets a new instance.
#[unsafe(no_mangle)]
pub extern "C" fn alloc(size: usize) -> *mut u8 {
    vec![0; size].leak().as_mut_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn md5(input: *const u8, length: usize) -> u64 {
    let digits = compute_digest(unsafe { std::slice::from_raw_parts(input, length) }).leak();
    (digits.as_ptr() as u64) << 32 | digits.len() as u64 // The reply: its address, then its length.
}
