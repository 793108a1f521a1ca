//! `export`: the evidence as a timed watch stream, which `import` reads back.

use std::io::Write;

use crate::api::{ExportRequest, NewRecord, Record};
use crate::cli::args::Format;
use crate::cli::connect::Session;
use crate::cli::output::{self, Standing};
use crate::error::{Error, Result};

pub async fn run(session: &mut Session) -> Result<()> {
    let ((from, to), options) = (session.span().await?, session.options.everywhere_by_default());
    if options.selector.is_some() || options.output.is_some_and(|format| format != Format::Json) {
        return Err(Error::invalid(
            "export writes JSON lines of a namespace or of everything; it takes no -l and no other -o",
        ));
    }
    let request = ExportRequest { namespace: options.scope("").namespace, from, to };
    let mut pages = session.client.export(request).await?.into_inner();
    let (mut out, mut standing) = (output::stdout(), Standing::default());
    while let Some(page) = pages.message().await? {
        standing.add(page.moment);
        for Record { time, subject, r#type, inferred, events, json, remark, .. } in page.records {
            if json.is_empty() {
                out.write_all(
                    output::json_line(&NewRecord { time, subject, events, remark, ..NewRecord::default() })?.as_bytes(),
                )?;
            } else {
                let (time, inferred) = (time.unwrap_or_default(), if inferred { r#""inferred":true,"# } else { "" });
                writeln!(out, r#"{{"time":"{time}","type":"{type}",{inferred}"object":{json}}}"#)?;
            }
        }
    }
    Ok(out.flush()?)
}
