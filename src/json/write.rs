//! Writes parsed JSON out again.

use simd_json::{Node, StaticNode};

use super::Json;

/// Also escapes DEL and the C1 controls, which JSON allows raw and terminals obey.
#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    if may_need_escapes(text.as_bytes()) {
        write_escaped(text, out);
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
}

/// Most strings are too short for vector instructions, so this tests eight bytes in one integer.
#[inline]
fn may_need_escapes(text: &[u8]) -> bool {
    const EACH: u64 = u64::MAX / 255;
    let suspects = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        let below = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word;
        let equal = |byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
        (word | below(word, 0x20) | equal(b'"') | equal(b'\\') | equal(0x7f)) & (EACH * 0x80)
    };
    match text.last_chunk() {
        Some(last) => text.as_chunks().0.iter().fold(suspects(last), |found, word| found | suspects(word)) != 0,
        None => text.iter().any(|byte| !matches!(byte, b' ' | b'!' | b'#'..=b'[' | b']'..=b'~')),
    }
}

#[cold]
fn write_escaped(text: &str, out: &mut Vec<u8>) {
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend([b'\\', character as u8]),
            '\n' => out.extend(b"\\n"),
            '\r' => out.extend(b"\\r"),
            '\t' => out.extend(b"\\t"),
            _ if character.is_control() => out.extend(format!("\\u{:04x}", character as u32).bytes()),
            _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

/// Anything but an object or an array.
#[inline]
pub fn write_scalar(value: Json, out: &mut Vec<u8>) {
    match value.0 {
        [Node::String(text)] => write_string(text, out),
        [Node::Static(StaticNode::I64(number))] => out.extend(itoa::Buffer::new().format(*number).bytes()),
        [Node::Static(StaticNode::U64(number))] => out.extend(itoa::Buffer::new().format(*number).bytes()),
        [Node::Static(StaticNode::F64(number))] => out.extend(serde_json::Value::from(*number).to_string().bytes()),
        [Node::Static(StaticNode::Bool(true))] => out.extend(b"true"),
        [Node::Static(StaticNode::Bool(false))] => out.extend(b"false"),
        _ => out.extend(b"null"),
    }
}

pub fn write_compact(value: Json, out: &mut Vec<u8>) {
    if value.is_object() {
        out.push(b'{');
        for (key, field) in value.fields() {
            write_string(key, out);
            out.push(b':');
            write_compact(field, out);
            out.push(b',');
        }
        close(b'}', out);
    } else if value.is_array() {
        out.push(b'[');
        for item in value.items() {
            write_compact(item, out);
            out.push(b',');
        }
        close(b']', out);
    } else {
        write_scalar(value, out);
    }
}

/// Ends an object or an array whose members were each followed by a comma.
pub fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
