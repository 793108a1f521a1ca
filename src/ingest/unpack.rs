//! Finds the files inside compression and archives, by their first bytes. Nothing touches the disk.

use std::cell::Cell;
use std::io::{self, Read};

use crate::error::Error;

const NESTING_MAX: usize = 4;
/// Real evidence shrinks up to a few hundred times.
const EXPANSION_MAX: u64 = 1000;
const EXPANSION_ALLOWED: u64 = 256 << 20;
/// A zip has its index at the end, so it is held in memory.
const ZIP_BYTES_MAX: u64 = 512 << 20;
const TAR_MARK: (usize, &[u8]) = (257, b"ustar");

/// Takes a file's path inside archives, which is empty if it is in none.
pub(super) type Visit<'a> = dyn FnMut(&str, &mut dyn Read) -> io::Result<()> + 'a;

pub(super) fn for_each_file(file: impl Read, visit: &mut Visit) -> io::Result<()> {
    let meter = Meter::default();
    unpack("", &mut Metered { file, meter: &meter, is_packed: true }, 0, &meter, visit)
}

fn unpack(path: &str, file: &mut dyn Read, depth: usize, meter: &Meter, visit: &mut Visit) -> io::Result<()> {
    let mut head = Vec::new();
    file.take(512).read_to_end(&mut head)?;
    let mut file = head.as_slice().chain(file);
    let mut open = |member: &str, file: &mut dyn Read| {
        if depth == NESTING_MAX {
            return Err(refusal(format!("it is packed more than the limit of {NESTING_MAX} levels deep")));
        }
        let path = [path, member.trim_start_matches("./")].join("/");
        unpack(path.trim_matches('/'), &mut Metered { file, meter, is_packed: false }, depth + 1, meter, visit)
    };
    match head.as_slice() {
        [0x1f, 0x8b, ..] => open("", &mut flate2::read::MultiGzDecoder::new(file)),
        // The second is a skippable frame, which pzstd writes first.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => open("", &mut zstd::Decoder::new(file)?),
        [b'P', b'K', 3, 4, ..] => {
            let mut bytes = Vec::new();
            if file.take(ZIP_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > ZIP_BYTES_MAX {
                return Err(refusal(format!(
                    "it is over the limit of {} MiB for a zip; unzip it",
                    ZIP_BYTES_MAX >> 20
                )));
            }
            let mut archive = zip::ZipArchive::new(io::Cursor::new(bytes))?;
            (0..archive.len()).try_for_each(|number| {
                let mut member = archive.by_index(number)?;
                let name = String::from_utf8_lossy(member.name_raw()).into_owned();
                if member.is_file() { open(&name, &mut member) } else { Ok(()) }
            })
        }
        _ if head.get(TAR_MARK.0..).is_some_and(|it| it.starts_with(TAR_MARK.1)) => {
            tar::Archive::new(file).entries()?.try_for_each(|member| {
                let mut member = member?;
                let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
                if member.header().entry_type().is_file() { open(&name, &mut member) } else { Ok(()) }
            })
        }
        _ => visit(path, &mut file),
    }
}

fn refusal(message: String) -> io::Error {
    io::Error::other(Error::invalid(message))
}

/// The bytes read from the outermost file, and from all that is inside it.
#[derive(Default)]
struct Meter {
    packed: Cell<u64>,
    unpacked: Cell<u64>,
}

struct Metered<'a, R> {
    file: R,
    meter: &'a Meter,
    is_packed: bool,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Meter { packed, unpacked } = self.meter;
        // An error of the outermost file is the disk's or the network's, and no sign of damage.
        let len = self
            .file
            .read(buffer)
            .map_err(|error| if self.is_packed { io::Error::other(Error::from(error)) } else { error })?;
        if self.is_packed { packed } else { unpacked }.update(|total| total + len as u64);
        if unpacked.get() > EXPANSION_ALLOWED + EXPANSION_MAX * packed.get() {
            return Err(refusal(format!("it expands to more than the limit of {EXPANSION_MAX} times its size")));
        }
        Ok(len)
    }
}
