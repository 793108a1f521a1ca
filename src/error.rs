//! Errors that name their cause and, where there is one, the way out.

use std::fmt;

use kubetwin_storage as storage;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    NotFound,
    OutOfRange,
    /// A stated limit, or the disk.
    Exhausted,
    /// The store is not in a state to answer.
    Precondition,
    /// The caller has not shown the right to do this.
    Denied,
    Unavailable,
    DataLoss,
    Internal,
    /// Whoever read the output has gone.
    Closed,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn hint(self, hint: impl Into<Option<String>>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    pub fn advise(self, hint: &str) -> Self {
        self.hint(hint.to_owned())
    }

    /// Says what the error is about, such as a file.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<storage::Error> for Error {
    fn from(error: storage::Error) -> Self {
        use storage::Error::*;
        let (kind, hint) = match &error {
            NoStore => {
                (ErrorKind::Precondition, "import something first, name a store with --store, or try `kubetwin demo`")
            }
            NotAStore(_) => (ErrorKind::Precondition, "give --store a store's folder, or a new one"),
            OtherFormat { found, supported } if found > supported => {
                (ErrorKind::Precondition, "upgrade kubetwin; the store was not touched")
            }
            OtherFormat { .. } => (ErrorKind::Precondition, "export it with the build that wrote it, and import that"),
            IsArchive => {
                (ErrorKind::Precondition, "give --store a folder of its own, and name the archive with --archive")
            }
            OtherArchive(_) => {
                (ErrorKind::Precondition, "give --archive a new folder; to answer from this one, name it with --store")
            }
            OtherStore => (ErrorKind::Precondition, ""),
            BadLocation(_) => (ErrorKind::Invalid, ""),
            Io { source, .. } if source.kind() == std::io::ErrorKind::PermissionDenied => (ErrorKind::Denied, ""),
            Replaced(_) => (ErrorKind::Unavailable, "its writer is at work; ask again"),
            DamagedIdentity(_) => (ErrorKind::DataLoss, "restore that file from a copy of the store"),
            Held => {
                (ErrorKind::Unavailable, "wait for it to finish, or run `kubetwin serve` so that several can write")
            }
            RecordTooLarge(_) => (ErrorKind::Exhausted, ""),
            Io { .. } if error.is_disk_full() => (ErrorKind::Exhausted, "free some space, then try again"),
            Io { .. } => (ErrorKind::Unavailable, ""),
            ReadOnly | DamagedCheckpoint(_) => (ErrorKind::Internal, ""),
        };
        Self::new(kind, error.to_string()).hint((!hint.is_empty()).then(|| hint.to_owned()))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::BrokenPipe => ErrorKind::Closed,
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            _ => ErrorKind::Unavailable,
        };
        error.downcast::<Self>().unwrap_or_else(|error| Self::new(kind, error.to_string()))
    }
}

/// The root of a chain of errors, which is the one that says what happened.
pub fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
