//! Identifiers, numbers and times, between their text and their few bytes. A reader accepts only what
//! the writer gives back exactly.

use jiff::civil::DateTime;
use jiff::tz::Offset;

const DIGITS: &[u8; 16] = b"0123456789abcdef";
const NO_DIGIT: u8 = 0xff;
const DIGIT_VALUES: [u8; 256] = {
    let (mut values, mut value) = ([NO_DIGIT; 256], 0);
    while value < 16 {
        values[DIGITS[value] as usize] = value as u8;
        value += 1;
    }
    values
};
/// Where each byte of a UUID is written.
const UUID_PLACES: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
/// Fewer are as likely to be part of a name.
const RANDOM_DIGITS_MIN: usize = 8;
const STAMP: &[u8; 20] = b"0000-00-00T00:00:00Z";
const STAMP_PAIRS: [usize; 7] = [0, 2, 5, 8, 11, 14, 17];

/// How many hexadecimal digits end the word, in whole bytes.
pub fn trailing_digits(word: &[u8]) -> usize {
    let digits = word.iter().rev().take_while(|byte| DIGIT_VALUES[usize::from(**byte)] != NO_DIGIT).count();
    if digits < RANDOM_DIGITS_MIN { 0 } else { digits & !1 }
}

pub fn read_digits(digits: &[u8], out: &mut Vec<u8>) {
    let byte = |pair: &[u8; 2]| DIGIT_VALUES[usize::from(pair[0])] << 4 | DIGIT_VALUES[usize::from(pair[1])];
    out.extend(digits.as_chunks().0.iter().map(byte));
}

fn digits_of(byte: u8) -> [u8; 2] {
    [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]
}

pub fn write_digits(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    out[start..].as_chunks_mut().0.iter_mut().zip(bytes).for_each(|(pair, byte)| *pair = digits_of(*byte));
}

pub fn read_uuid(word: &[u8]) -> Option<[u8; 16]> {
    let word: &[u8; 36] = word.try_into().ok()?;
    let value = |at: usize| DIGIT_VALUES[usize::from(word[at])];
    let uuid = UUID_PLACES.map(|at| value(at) << 4 | value(at + 1));
    (write_uuid(uuid) == *word).then_some(uuid)
}

pub fn write_uuid(uuid: [u8; 16]) -> [u8; 36] {
    let mut word = [b'-'; 36];
    UUID_PLACES.into_iter().zip(uuid).for_each(|(at, byte)| word[at..at + 2].copy_from_slice(&digits_of(byte)));
    word
}

pub fn read_number(word: &[u8]) -> Option<u64> {
    let add = |number: u64, byte: &u8| byte.is_ascii_digit().then(|| number * 10 + u64::from(byte - b'0'));
    (word.len() < 20 && *word.first()? != b'0').then(|| word.iter().try_fold(0, add))?
}

/// A whole second in UTC, as Kubernetes writes it.
pub fn read_stamp(word: &[u8]) -> Option<u64> {
    let word: &[u8; 20] = word.try_into().ok()?;
    let fits = |fits: bool, (byte, model): (&u8, &u8)| {
        fits & if *model == b'0' { byte.is_ascii_digit() } else { byte == model }
    };
    word.iter().zip(STAMP).fold(true, fits).then_some(())?;
    let [century, year, month, day, hour, minute, second] =
        STAMP_PAIRS.map(|at| ((word[at] - b'0') * 10 + word[at + 1] - b'0') as i8);
    let time = DateTime::new(i16::from(century) * 100 + i16::from(year), month, day, hour, minute, second, 0).ok()?;
    Offset::UTC.to_timestamp(time).ok()?.as_second().try_into().ok()
}

pub fn write_stamp(seconds: u64) -> Option<[u8; 20]> {
    let time =
        Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds.try_into().ok().filter(|it| *it >= 0)?).ok()?);
    let (century, year) = ((time.year() / 100) as i8, (time.year() % 100) as i8);
    let mut word = *STAMP;
    for (at, pair) in STAMP_PAIRS.into_iter().zip([
        century,
        year,
        time.month(),
        time.day(),
        time.hour(),
        time.minute(),
        time.second(),
    ]) {
        (word[at], word[at + 1]) = (b'0' + pair as u8 / 10, b'0' + pair as u8 % 10);
    }
    Some(word)
}
