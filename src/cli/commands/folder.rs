//! A folder as one stream, so that it is read as one dump, here or by a server.

use std::io::{self, PipeReader, Read};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

/// A tar archive, written while it is read.
pub struct Folder {
    archive: PipeReader,
    writer: Option<JoinHandle<io::Result<()>>>,
}

impl Folder {
    pub fn open(root: PathBuf) -> io::Result<Self> {
        let (archive, writer) = io::pipe()?;
        let write = move || {
            let mut archive = tar::Builder::new(io::BufWriter::with_capacity(64 << 10, writer));
            archive.sparse(false);
            let added = add(&mut archive, &root, Path::new(""));
            // An archive with its closing blocks would pass for the whole folder.
            if added.is_err() {
                *archive.get_mut() = io::BufWriter::new(io::pipe()?.1);
            }
            added.and_then(|()| archive.finish())
        };
        Ok(Self { archive, writer: Some(std::thread::spawn(write)) })
    }
}

/// Links are not followed: a bundle from someone else could point anywhere.
fn add(archive: &mut tar::Builder<impl io::Write>, root: &Path, folder: &Path) -> io::Result<()> {
    let named = |path: &Path, error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    let entries = std::fs::read_dir(root.join(folder)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|error| named(folder, error))?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
        if kind.is_dir() {
            add(archive, root, &path)?;
        } else if kind.is_file() {
            // A log may grow meanwhile, and the archive must hold what its header says.
            let (file, mut header) =
                (std::fs::File::open(entry.path()).map_err(|error| named(&path, error))?, tar::Header::new_gnu());
            let size = file.metadata()?.len();
            header.set_size(size);
            archive.append_data(&mut header, &path, file.take(size))?;
        }
    }
    Ok(())
}

impl Read for Folder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.archive.read(buffer)? {
            0 if !buffer.is_empty() => {
                self.writer.take().map_or(Ok(()), |it| it.join().expect("it does not panic")).map(|()| 0)
            }
            len => Ok(len),
        }
    }
}
