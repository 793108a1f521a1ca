use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no store here")]
    NoStore,
    #[error("the folder is not empty and not a store (it holds {0})")]
    NotAStore(String),
    #[error("the store has format {found}, and this build reads format {supported}")]
    OtherFormat { found: u32, supported: u32 },
    #[error("the store's `{0}` file is damaged")]
    DamagedIdentity(&'static str),
    #[error("another process is writing to the store")]
    Held,
    #[error("the store was opened for reading only")]
    ReadOnly,
    #[error("it is an archive, which only its own store adds to")]
    IsArchive,
    #[error("this store cannot go on with that archive: {0}")]
    OtherArchive(&'static str),
    #[error("{0}")]
    BadLocation(String),
    #[error("a record of {0} bytes is over the limit of {max}", max = crate::RECORD_BYTES_MAX)]
    RecordTooLarge(usize),
    #[error("{0} was replaced while it was being read")]
    Replaced(String),
    #[error("another store has taken its place")]
    OtherStore,
    #[error("checkpoint {0} is damaged")]
    DamagedCheckpoint(String),
    #[error("cannot {action} {file}: {source}")]
    Io { action: &'static str, file: String, source: io::Error },
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded))
    }
}

pub(crate) trait During<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T> {
        self.map_err(|source| Error::Io { action, file: file.to_owned(), source })
    }
}
