//! `export`: the evidence as a timed watch stream, which `import` and `-f` read back.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::api::ExportRequest;
use crate::cli::args::Format;
use crate::cli::connect::Session;
use crate::cli::output::{self, Standing, count, note};
use crate::error::{Error, Result};
use crate::ingest::exported::write_line;
use crate::twin::Twin;

const LEVEL: i32 = 3;
/// One object's revisions can lie far apart in a stream.
const WINDOW_LOG: u32 = 26;

pub async fn run(session: &mut Session, destination: Option<PathBuf>) -> Result<()> {
    let Some(path) = destination.filter(|path| path != "-") else {
        return write(session, output::stdout()).await.map(drop);
    };
    let named = |error: std::io::Error| Error::from(error).about(path.display());
    if !Twin::is_folder(&path) || path.exists() {
        return Err(Error::invalid("a stream is written only to a new file").about(path.display()));
    }
    // The file appears only once it is whole.
    let folder = path.parent().filter(|it| *it != "").unwrap_or(Path::new("."));
    let file = tempfile::NamedTempFile::new_in(folder).map_err(|error| named(error.kind().into()))?;
    let records = if path.extension().is_some_and(|it| it == "zst") {
        let mut packer = zstd::Encoder::new(&file, LEVEL)?;
        packer.include_checksum(true).and(packer.long_distance_matching(true)).and(packer.window_log(WINDOW_LOG))?;
        let records = write(session, BufWriter::new(&mut packer)).await?;
        packer.finish().map(|_| records).map_err(named)?
    } else {
        write(session, BufWriter::new(&file)).await?
    };
    file.as_file().sync_all().map_err(named)?;
    file.persist_noclobber(&path).map_err(|error| named(error.error))?;
    note(&format!("Wrote {} to {}. Open it with -f.", count(records, "record"), path.display()));
    Ok(())
}

async fn write(session: &mut Session, mut out: impl Write) -> Result<u64> {
    let ((from, to), options) = (session.span().await?, session.options.everywhere_by_default());
    if options.selector.is_some() || options.output.is_some_and(|format| format != Format::Json) {
        return Err(Error::invalid(
            "export writes JSON lines of a namespace or of everything; it takes no -l and no other -o",
        ));
    }
    let namespace = options.scope("").namespace;
    let (request, mut is_found) = (ExportRequest { namespace: namespace.clone(), from, to }, namespace.is_empty());
    let mut pages = session.client.export(request).await?.into_inner();
    let (mut standing, mut start, mut records) = (Standing::default(), None, 0);
    while let Some(page) = pages.message().await? {
        standing.add(page.moment);
        for record in page.records {
            (start, records) = (start.or(record.time), records + u64::from(record.subject.is_some()));
            is_found |= record.subject.as_ref().is_some_and(|it| it.namespace == namespace);
            write_line(record, start, output::escape_in_strings, &mut out)?;
        }
    }
    out.flush()?;
    is_found
        .then_some(records)
        .ok_or_else(|| Error::not_found(format!("that span has nothing in namespace {namespace}")))
}
