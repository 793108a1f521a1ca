//! Finds where an object ends, 64 bytes at a time and without parsing it.

use wide::u8x16;

/// The length of the object that the text begins with. `None` if it does not end, or if it holds an
/// escaped backslash, which is too rare to be worth following.
pub fn object_len(text: &[u8]) -> Option<usize> {
    let (mut depth, mut is_in_string, mut is_escaped) = (0, false, false);
    for (number, piece) in text.chunks(64).enumerate() {
        let [quotes, backslashes, opening, closing] = positions(piece, *br#""\{}"#);
        let escaped = backslashes << 1 | u64::from(is_escaped);
        (escaped & backslashes == 0).then_some(())?;
        // Each bit becomes the parity of the quotes up to it.
        let quoted = [1, 2, 4, 8, 16, 32].into_iter().fold(quotes & !escaped, |bits, shift| bits ^ bits << shift);
        let quoted = if is_in_string { !quoted } else { quoted };
        let (opening, closing) = (opening & !quoted, closing & !quoted);
        // Most objects inside a field set are empty, and change nothing.
        let empty = opening & closing >> 1 & !u64::from(number == 0);
        let (opening, mut closing, mut closed) = (opening ^ empty, closing ^ empty << 1, 0);
        while closing != 0 {
            closed += 1;
            if depth + (opening & (closing ^ (closing - 1))).count_ones() <= closed {
                return Some(number * 64 + closing.trailing_zeros() as usize + 1);
            }
            closing &= closing - 1;
        }
        (depth, is_in_string, is_escaped) =
            (depth + opening.count_ones() - closed, quoted >> 63 == 1, backslashes >> 63 == 1);
    }
    None
}

/// For each wanted byte, a bit for each place that holds it.
#[inline]
fn positions(piece: &[u8], wanted: [u8; 4]) -> [u64; 4] {
    let bytes: [u8; 64] =
        piece.try_into().unwrap_or_else(|_| std::array::from_fn(|at| piece.get(at).copied().unwrap_or(0)));
    let mut found = [0; 4];
    for (number, lane) in bytes.as_chunks::<16>().0.iter().enumerate() {
        for (bits, byte) in found.iter_mut().zip(wanted) {
            *bits |= u64::from(u8x16::from_array(*lane).simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * number);
        }
    }
    found
}
