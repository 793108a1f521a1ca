//! `--cluster`: a name, or a name and where its record is.

use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    pub location: Option<PathBuf>,
}

impl FromStr for Cluster {
    type Err = String;

    /// A name goes into a header, a URL and a folder's name.
    fn from_str(text: &str) -> Result<Self, String> {
        let (name, location) = text.split_once('=').map_or((text, None), |(name, location)| (name, Some(location)));
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it));
        if !is_plain || name.len() > 63 || !name.starts_with(char::is_alphanumeric) || location == Some("") {
            return Err("write NAME or NAME=LOCATION, with a name of up to 63 letters, digits, '.', '-' and '_'".into());
        }
        Ok(Self { name: name.into(), location: location.map(PathBuf::from) })
    }
}

/// The bare names, and the names with their locations.
pub fn split(clusters: &[Cluster]) -> (Vec<String>, Vec<(String, PathBuf)>) {
    let names = clusters.iter().filter(|it| it.location.is_none()).map(|it| it.name.clone());
    (names.collect(), clusters.iter().filter_map(|it| Some((it.name.clone(), it.location.clone()?))).collect())
}
