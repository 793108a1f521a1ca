//! JSON as kubectl prints it: sorted keys, and four spaces a level.

use super::stencil::{Hole, Stencil};
use super::{Json, is_printable_ascii, parse, write_scalar, write_string};

/// Prints documents one after another.
pub struct LikeKubectl<'a> {
    depth: usize,
    hidden: &'a [&'a str],
    last: Stencil,
}

impl<'a> LikeKubectl<'a> {
    /// Each starts at `depth`. `hidden` is the path of a field to leave out.
    pub fn new(depth: usize, hidden: &'a [&'a str]) -> Self {
        Self { depth, hidden, last: Stencil::default() }
    }

    pub fn write(&mut self, text: String, out: &mut Vec<u8>) -> Result<(), String> {
        let may_have_escapes = !is_printable_ascii(text.as_bytes()) || text.contains('\\');
        if !may_have_escapes && self.last.print(text.as_bytes(), out).is_some() {
            return Ok(());
        }
        let (mut text, Self { depth, hidden, last }) = (text.into_bytes(), self);
        last.text.clone_from(&text);
        last.printed.clear();
        last.holes.clear();
        last.are_holes_sorted = false;
        let text_at = (!may_have_escapes).then(|| text.as_ptr().addr());
        let Stencil { printed, holes, .. } = last;
        parse(&mut text, |value| {
            Indenter { out: printed, holes, text_at, fields: Vec::with_capacity(128) }.write(value, *depth, hidden)
        })?;
        out.extend_from_slice(printed);
        Ok(())
    }
}

struct Indenter<'a, 'json> {
    out: &'a mut Vec<u8>,
    holes: &'a mut Vec<Hole>,
    /// The address of the parsed text, if it needs no escapes. Its strings are then where they were written.
    text_at: Option<usize>,
    /// Of all the objects that are open.
    fields: Vec<(&'json str, Json<'json>)>,
}

impl<'json> Indenter<'_, 'json> {
    #[inline]
    fn write(&mut self, value: Json<'json>, depth: usize, hidden: &[&str]) {
        match value.as_str() {
            Some(text) => {
                self.note_hole(text, Some(self.out.len() + 1));
                self.string(text);
            }
            None if value.is_object() => self.object(value, depth, hidden),
            None if value.is_array() => self.array(value, depth),
            None => write_scalar(value, self.out),
        }
    }

    fn object(&mut self, object: Json<'json>, depth: usize, hidden: &[&str]) {
        let first = self.fields.len();
        for (key, value) in object.fields() {
            match hidden == [key] {
                true => value.texts().for_each(|text| self.note_hole(text, None)),
                false => self.fields.push((key, value)),
            }
        }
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
    fn note_hole(&mut self, text: &str, printed_at: Option<usize>) {
        let start = self.text_at.map(|text_at| text.as_ptr().addr() - text_at);
        self.holes.extend(start.map(|start| Hole { in_text: start..start + text.len(), printed_at }));
    }

    #[inline]
    fn string(&mut self, text: &str) {
        if self.text_at.is_none() {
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

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::LikeKubectl;

    #[test]
    fn what_was_printed_before_makes_no_difference() {
        const SKELETON: &str = r#"{"z":"?","m":{"hid":[{"?":"?"}],"b?":["?",1,"?"],"a":{}},"k":"?", "n":10}"#;
        let (mut rng, hidden) = (Rng::with_seed(1), &["m", "hid"][..]);
        let mut printer = LikeKubectl::new(1, hidden);
        for _ in 0..20_000 {
            let mut fill = |character| match (character, rng.u8(..100)) {
                ('?', 0) => [r#"\""#, "\\n", "é", "\u{7f}", "\"", r#"x","y":"z"#][rng.usize(..6)].to_owned(),
                ('?', ..30) => ["", "a", "ab", "}"][rng.usize(..4)].to_owned(),
                ('?', _) => "a".to_owned(),
                (_, 0) if rng.u8(..10) == 0 => String::new(),
                _ => character.to_string(),
            };
            let text: String = SKELETON.chars().map(&mut fill).collect();
            let [after_others, alone] = [&mut printer, &mut LikeKubectl::new(1, hidden)].map(|printer| {
                let mut out = Vec::new();
                printer.write(text.clone(), &mut out).map(|()| String::from_utf8(out))
            });
            assert_eq!(after_others, alone, "{text}");
        }
    }
}
