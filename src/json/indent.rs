//! JSON as kubectl prints it: sorted keys, and four spaces a level.

use super::{Json, is_printable_ascii, parse, write_scalar, write_string};

/// Starts at `depth`. `hidden` is the path of a field to leave out.
pub fn write_like_kubectl(text: String, depth: usize, hidden: &[&str], out: &mut Vec<u8>) -> Result<(), String> {
    let may_have_escapes = !is_printable_ascii(text.as_bytes()) || text.contains('\\');
    parse(&mut text.into_bytes(), |value| {
        Indenter { out, may_have_escapes, fields: Vec::with_capacity(128) }.write(value, depth, hidden);
    })
}

struct Indenter<'a, 'json> {
    out: &'a mut Vec<u8>,
    may_have_escapes: bool,
    /// Of all the objects that are open.
    fields: Vec<(&'json str, Json<'json>)>,
}

impl<'json> Indenter<'_, 'json> {
    #[inline]
    fn write(&mut self, value: Json<'json>, depth: usize, hidden: &[&str]) {
        match value.as_str() {
            Some(text) => self.string(text),
            None if value.is_object() => self.object(value, depth, hidden),
            None if value.is_array() => self.array(value, depth),
            None => write_scalar(value, self.out),
        }
    }

    fn object(&mut self, object: Json<'json>, depth: usize, hidden: &[&str]) {
        let first = self.fields.len();
        self.fields.extend(object.fields().filter(|(key, _)| hidden != [*key]));
        self.fields[first..].sort_unstable_by_key(|(key, _)| (key.as_bytes().first(), *key));
        self.out.push(b'{');
        for at in first..self.fields.len() {
            let (key, value) = self.fields[at];
            self.new_line(depth + 1);
            self.string(key);
            self.out.extend_from_slice(b": ");
            self.write(value, depth + 1, hidden.strip_prefix(&[key]).unwrap_or_default());
            self.out.push(b',');
        }
        self.fields.truncate(first);
        self.close(b'}', depth);
    }

    fn array(&mut self, array: Json<'json>, depth: usize) {
        self.out.push(b'[');
        for item in array.items() {
            self.new_line(depth + 1);
            self.write(item, depth + 1, &[]);
            self.out.push(b',');
        }
        self.close(b']', depth);
    }

    #[inline]
    fn string(&mut self, text: &str) {
        if self.may_have_escapes {
            return write_string(text, self.out);
        }
        self.out.push(b'"');
        self.out.extend_from_slice(text.as_bytes());
        self.out.push(b'"');
    }

    /// A fixed number of spaces is quicker to write, and nearly always enough.
    #[inline]
    fn new_line(&mut self, depth: usize) {
        let end = self.out.len() + 1 + 4 * depth;
        self.out.push(b'\n');
        self.out.extend_from_slice(&[b' '; 48]);
        self.out.resize(end, b' ');
    }

    fn close(&mut self, bracket: u8, depth: usize) {
        if self.out.pop_if(|last| *last == b',').is_some() {
            self.new_line(depth);
        }
        self.out.push(bracket);
    }
}
