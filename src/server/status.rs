//! Errors as gRPC statuses, and back. A hint travels on a line of its own.

use tonic::{Code, Status};

use crate::error::{Error, ErrorKind};

const HINT: &str = "\nhint: ";
/// A status travels in a header, and clients limit those to as little as 8 KB.
const MESSAGE_CHARACTERS_MAX: usize = 600;

const CODES: [(ErrorKind, Code); 11] = [
    (ErrorKind::Denied, Code::PermissionDenied),
    (ErrorKind::Denied, Code::Unauthenticated),
    (ErrorKind::Invalid, Code::InvalidArgument),
    (ErrorKind::NotFound, Code::NotFound),
    (ErrorKind::OutOfRange, Code::OutOfRange),
    (ErrorKind::Exhausted, Code::ResourceExhausted),
    (ErrorKind::Precondition, Code::FailedPrecondition),
    (ErrorKind::Unavailable, Code::Unavailable),
    (ErrorKind::DataLoss, Code::DataLoss),
    (ErrorKind::Internal, Code::Internal),
    (ErrorKind::Closed, Code::Cancelled),
];

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = CODES.iter().find(|(kind, _)| *kind == error.kind).map_or(Code::Internal, |(_, code)| *code);
        let text = error.message + &error.hint.map(|hint| format!("{HINT}{hint}")).unwrap_or_default();
        Self::new(code, text.chars().take(MESSAGE_CHARACTERS_MAX).collect::<String>())
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let known = CODES.iter().find(|(kind, code)| *code == status.code() && *kind != ErrorKind::Closed);
        let (message, hint) =
            status.message().rsplit_once(HINT).map_or((status.message(), None), |(a, b)| (a, Some(b.into())));
        Self::new(known.map_or(ErrorKind::Unavailable, |(kind, _)| *kind), message).hint(hint)
    }
}
