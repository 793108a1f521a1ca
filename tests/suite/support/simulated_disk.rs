//! A disk that keeps only what was synced, and fails in every way that a real one may.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use kubetwin_storage::{Disk, DiskFile};

const SECTOR: usize = 64;

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

pub struct State {
    rng: Rng,
    files: Vec<File>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    /// Changes of name since their folder was last synced. A crash keeps any of them, each whole.
    unsynced_names: Vec<Vec<(String, Option<usize>)>>,
    /// Once this reaches 0 the process is as good as dead: nothing changes any more.
    pub writes_until_crash: Option<u32>,
    /// One write in this many fails.
    pub failure_odds: Option<u32>,
    pub capacity: usize,
    /// Syncs of the paths that contain this do nothing, as if the code had left them out.
    pub ignored_syncs: Option<&'static str>,
}

#[derive(Default)]
struct File {
    visible: Vec<u8>,
    durable: Vec<u8>,
    /// The system thinks that the bytes before this are on the disk.
    clean: usize,
}

struct Handle {
    disk: SimulatedDisk,
    path: String,
    file: usize,
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').unwrap_or_default().0
}

fn apply(names: &mut BTreeMap<String, usize>, change: &[(String, Option<usize>)]) {
    for (path, file) in change {
        match file {
            Some(file) => names.insert(path.clone(), *file),
            None => names.remove(path),
        };
    }
}

impl SimulatedDisk {
    pub fn new(rng: Rng) -> Self {
        let (files, names, durable_names, unsynced_names) = Default::default();
        let (writes_until_crash, failure_odds, ignored_syncs) = Default::default();
        let state = State {
            rng,
            files,
            names,
            durable_names,
            unsynced_names,
            writes_until_crash,
            failure_odds,
            capacity: usize::MAX,
            ignored_syncs,
        };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    pub fn used(&self) -> usize {
        self.names.values().map(|&file| self.files[file].visible.len()).sum()
    }

    pub fn heal(&mut self) {
        (self.writes_until_crash, self.failure_odds, self.capacity) = (None, None, usize::MAX);
    }

    /// Of each unsynced tail some part is left, with sectors missing or garbled in any order.
    pub fn lose_power(&mut self) {
        for change in std::mem::take(&mut self.unsynced_names) {
            if self.rng.bool() {
                apply(&mut self.durable_names, &change);
            }
        }
        self.names = self.durable_names.clone();
        for file in self.files.iter_mut().filter(|file| file.visible != file.durable) {
            let mut tail = file.visible[file.clean..].to_vec();
            tail.truncate([0, tail.len(), self.rng.usize(..=tail.len())][self.rng.usize(..3)]);
            let is_torn = self.rng.bool();
            for sector in tail.chunks_mut(SECTOR).filter(|_| is_torn) {
                match self.rng.u8(..6) {
                    0 => sector.fill(0),
                    1 => self.rng.fill(sector),
                    _ => {}
                }
            }
            if !tail.is_empty() {
                file.durable.resize(file.clean, 0);
                file.durable.extend(tail);
            }
            (file.visible, file.clean) = (file.durable.clone(), file.durable.len());
        }
    }

    fn is_dead(&self) -> bool {
        self.writes_until_crash == Some(0)
    }

    fn attempt(&mut self) -> io::Result<()> {
        self.writes_until_crash = self.writes_until_crash.map(|left| left.saturating_sub(1));
        let fails = self.is_dead() || self.failure_odds.is_some_and(|odds| self.rng.u32(..odds) == 0);
        if fails { Err(io::Error::other("simulated failure")) } else { Ok(()) }
    }

    fn rename(&mut self, change: Vec<(String, Option<usize>)>) {
        apply(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    fn find(&self, path: &str) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Disk for SimulatedDisk {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let state = self.state();
        let inside = state.names.iter().filter(|(path, _)| folder_of(path) == folder);
        Ok(inside.map(|(path, &file)| (path.clone(), state.files[file].visible.len() as u64)).collect())
    }

    fn read(&self, path: &str, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let state = self.state();
        let rest = state.files[state.find(path)?].visible.get(offset as usize..).unwrap_or_default();
        Ok(rest[..len.min(rest.len())].to_vec())
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.state();
        state.attempt()?;
        let file = state.files.len();
        state.files.push(File::default());
        state.rename(vec![(path.into(), Some(file))]);
        Ok(Box::new(Handle { disk: self.clone(), path: path.into(), file }))
    }

    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let file = state.attempt().and_then(|()| state.find(from))?;
        state.rename(vec![(from.into(), None), (to.into(), Some(file))]);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut state = self.state();
        state.attempt().and_then(|()| state.find(path))?;
        state.rename(vec![(path.into(), None)]);
        Ok(())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let state = &mut *self.state();
        state.attempt()?;
        if state.ignored_syncs.is_none_or(|part| !format!("{folder}/ folder").contains(part)) {
            for change in state.unsynced_names.extract_if(.., |change| folder_of(&change[0].0) == folder) {
                apply(&mut state.durable_names, &change);
            }
        }
        Ok(())
    }
}

impl DiskFile for Handle {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let state = &mut *self.disk.state();
        let (was_dead, room) = (state.is_dead(), state.capacity.saturating_sub(state.used()));
        let outcome =
            state.attempt().and(if bytes.len() > room { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) });
        let written = if outcome.is_ok() { bytes.len() } else { state.rng.usize(..=bytes.len().min(room)) };
        state.files[self.file].visible.extend(&bytes[..if was_dead { 0 } else { written }]);
        outcome
    }

    /// As on Linux, a failed sync drops the dirty pages' marks: they stay readable, never reach the
    /// disk, and the next sync succeeds.
    fn sync(&mut self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        let outcome = state.attempt();
        if state.is_dead() || state.ignored_syncs.is_some_and(|part| self.path.contains(part)) {
            return outcome;
        }
        let file = &mut state.files[self.file];
        if outcome.is_ok() {
            file.durable.resize(file.clean, 0);
            file.durable.extend(&file.visible[file.clean..]);
        }
        file.clean = file.visible.len();
        outcome
    }
}
