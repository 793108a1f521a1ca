//! Checks every byte of the log and of the checkpoints against its checksum.

use rayon::prelude::*;

use crate::error::{During, Result};
use crate::snapshot::Snapshot;
use crate::summary::Loss;
use crate::table::{End, Files, Table};
use crate::wal;

#[derive(Debug, Default)]
pub struct Verification {
    pub files: u64,
    pub records: u64,
    /// Damage in the log. One with no records is in a part that has a second copy.
    pub damage: Vec<Loss>,
    /// These are now out of use, and can be made again.
    pub damaged_checkpoints: Vec<String>,
    /// Files that end in a commit that was never acknowledged, with its size.
    pub torn: Vec<(String, u64)>,
}

pub(crate) fn verify(
    files: &Files,
    snapshot: &Snapshot,
    store_id: u64,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Verification> {
    let mut report = Verification { damage: snapshot.losses().cloned().collect(), ..Verification::default() };
    for segment in snapshot.segments.iter().take_while(|_| is_wanted()) {
        let damage = check(segment)?;
        report.records += segment.summary.records.saturating_sub(damage.iter().map(|loss| loss.records).sum());
        report.damage.extend(damage);
    }
    for (memtable, extent) in &snapshot.unsealed {
        report.records += extent.records;
        let listing = files.disk.list(crate::recover::LOG_FOLDER).during("list", "the log")?;
        let Some((path, size)) = listing.into_iter().find(|(path, _)| *path == memtable.path) else { continue };
        // The file may have been sealed since.
        let Ok(bytes) = files.disk.read(&path, 0, size as usize) else { continue };
        let wal = wal::parse(&bytes, &path, memtable.first_seq, store_id);
        if wal.flawed_bytes > 0 && wal.losses.is_empty() {
            let (first_time, last_time) = extent.span.unwrap_or_default();
            report.damage.push(Loss { file: path.clone(), first_time, last_time, records: 0 });
        }
        report.damage.extend(wal.losses);
        report.torn.extend((wal.torn_bytes > 0).then_some((path, wal.torn_bytes)));
    }
    for checkpoint in snapshot.checkpoints.iter().take_while(|_| is_wanted()) {
        if !checkpoint.table().and_then(check).is_ok_and(|damage| damage.is_empty()) {
            checkpoint.condemn();
            report.damaged_checkpoints.push(checkpoint.path.clone());
        }
    }
    report.files = (snapshot.segments.len() + snapshot.unsealed.len()) as u64;
    report.damage.sort();
    report.damage.dedup();
    Ok(report)
}

fn check(table: &Table) -> Result<Vec<Loss>> {
    let Some(opened) = table.index()? else { return Ok(vec![table.loss_of_all()]) };
    let check_block = |info| {
        let records = table.block(&opened, info)?.and_then(|block| block.into_records());
        Ok(records.is_none().then(|| table.loss_of_block(info)))
    };
    let damage: Vec<_> = opened.index.blocks.par_iter().map(check_block).collect::<Result<_>>()?;
    let mut damage: Vec<_> = damage.into_iter().flatten().collect();
    if !(table.is_described_at(End::Head)? && table.is_described_at(End::Tail)?) {
        damage.push(Loss { records: 0, ..table.loss_of_all() });
    }
    Ok(damage)
}
