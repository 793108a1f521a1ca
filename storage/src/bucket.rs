//! A folder in an S3 bucket, as a disk whose files are written whole and read by range.

use std::io;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::runtime::{Builder, Runtime};

use crate::disk::{Disk, DiskFile};
use crate::error::{Error, Result};

/// About one block of a segment.
const PAGE_BYTES: u64 = 64 << 10;
const CACHED_PAGES: usize = 1024;
const READ_AHEAD_PAGES_MAX: u64 = 64;
/// A query meets an outage in one file after another, and should wait for it only once.
const OUTAGE_MEMORY: Duration = Duration::from_secs(2);

/// With none of these, object_store would ask the machine's metadata service unbidden.
const CREDENTIALS: [&[Setting]; 5] = [
    &[Setting::AccessKeyId],
    &[Setting::WebIdentityTokenFile, Setting::RoleArn],
    &[Setting::ContainerCredentialsRelativeUri],
    &[Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile],
    &[Setting::MetadataEndpoint],
];

/// Its own, so that a read may block any of the caller's threads.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("threads can be started")
});

pub(crate) struct Bucket {
    store: AmazonS3,
    prefix: Path,
    /// By file and page number. Only the files at the top can change, and those are not kept.
    pages: Cache<(String, u64), Arc<[u8]>>,
    outage: Mutex<Option<(Instant, String)>>,
}

impl Bucket {
    /// Takes `BUCKET/PREFIX`, and its settings from the `AWS_` variables.
    pub fn open(address: &str) -> Result<Self> {
        let (bucket, prefix) = address.split_once('/').unwrap_or((address, ""));
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let builder = (AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry))
            .with_config(Setting::Client(ClientConfigKey::Timeout), "10m")
            .with_config(Setting::Client(ClientConfigKey::ReadTimeout), "30s");
        let setting = |setting: &Setting| builder.get_config_value(setting);
        let endpoint = setting(&Setting::S3Endpoint).or(setting(&Setting::Endpoint)).unwrap_or_default();
        let allows_http = setting(&Setting::Client(ClientConfigKey::AllowHttp)).is_some_and(|it| it != "false");
        let problem =
            if bucket.is_empty() || !bucket.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it)) {
                "write a bucket's address as s3://BUCKET/FOLDER"
            } else if !CREDENTIALS.iter().any(|settings| settings.iter().all(|it| setting(it).is_some())) {
                "there are no credentials for it; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            } else if !endpoint.is_empty() && reqwest::Url::parse(&endpoint).ok().is_none_or(|url| !url.has_host()) {
                "AWS_ENDPOINT_URL is not an address such as https://s3.example.com"
            } else if endpoint.starts_with("http:") && !allows_http {
                "its endpoint has no TLS; set AWS_ALLOW_HTTP=true if that is meant"
            } else {
                #[expect(deprecated, reason = "ring builds in a fraction of the time")]
                rustls::crypto::ring::default_provider().install_default().ok();
                let unusable = |error: &dyn std::error::Error| Error::BadLocation(error.to_string());
                return Ok(Self {
                    store: builder.build().map_err(|error| unusable(&error))?,
                    prefix: Path::parse(prefix).map_err(|error| unusable(&error))?,
                    pages: Cache::new(CACHED_PAGES),
                    outage: Mutex::default(),
                });
            };
        Err(Error::BadLocation(problem.into()))
    }

    fn call<T, F>(&self, path: &str, request: impl FnOnce(AmazonS3, Path) -> F) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        if let Some((_, why)) = self.outage.lock().clone().filter(|(since, _)| since.elapsed() < OUTAGE_MEMORY) {
            return Err(io::Error::other(why));
        }
        let path = Path::parse(format!("{}/{path}", self.prefix)).map_err(io::Error::other)?;
        let (request, (answer, answered)) = (request(self.store.clone(), path), mpsc::channel());
        RUNTIME.spawn(async move { answer.send(request.await) });
        answered.recv().map_err(io::Error::other)?.map_err(|error| match explain(&error) {
            (io::ErrorKind::Other, why) => {
                *self.outage.lock() = Some((Instant::now(), why.clone()));
                io::Error::other(why)
            }
            (kind, why) => io::Error::new(kind, why),
        })
    }

    fn fetch(&self, path: &str, range: std::ops::Range<u64>) -> io::Result<bytes::Bytes> {
        self.call(path, |store, path| async move { store.get_range(&path, range).await })
    }

    /// Fetches the pages up to `last` along with it, and more the longer the file has been read in order.
    fn page(&self, path: &str, number: u64, last: u64) -> io::Result<Arc<[u8]>> {
        if let Some(page) = self.pages.get(&(path.to_owned(), number)) {
            return Ok(page);
        }
        let is_cached = |number: &u64| self.pages.contains_key(&(path.to_owned(), *number));
        let behind = (number.saturating_sub(READ_AHEAD_PAGES_MAX)..number).rev().take_while(is_cached).count() as u64;
        let count = (number..=last + behind / 2).take_while(|it| *it == number || !is_cached(it)).count() as u64;
        let bytes = self.fetch(path, number * PAGE_BYTES..(number + count) * PAGE_BYTES)?;
        let pages: Vec<Arc<[u8]>> = bytes.chunks(PAGE_BYTES as usize).map(Arc::from).collect();
        (number..).zip(&pages).for_each(|(number, page)| self.pages.insert((path.to_owned(), number), page.clone()));
        Ok(pages.into_iter().next().unwrap_or_default())
    }
}

/// A server's refusal is a page of XML that repeats the signed request. Only its code is passed on.
fn explain(error: &object_store::Error) -> (io::ErrorKind, String) {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let root = chain.last().unwrap_or(error).to_string();
    let code = root.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
    let kind = match (error, code) {
        (_, Some("NoSuchBucket")) => io::ErrorKind::PermissionDenied,
        (object_store::Error::NotFound { .. }, _) => io::ErrorKind::NotFound,
        _ if root.contains("403 Forbidden") || root.contains("401 Unauthorized") => io::ErrorKind::PermissionDenied,
        _ => io::ErrorKind::Other,
    };
    (kind, code.map_or_else(|| format!("{root:.200}"), |code| format!("the server says {code:.60}")))
}

impl Disk for Bucket {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let found = self.call(folder, |store, path| async move { store.list_with_delimiter(Some(&path)).await })?;
        let files = found.objects.into_iter().map(|it| (it.location, it.size));
        let relative =
            |(path, size): (Path, u64)| Some((Path::from_iter(path.prefix_match(&self.prefix)?).into(), size));
        let entries = files.chain(found.common_prefixes.into_iter().map(|path| (path, 0))).filter_map(relative);
        // Consoles make a folder by storing an empty object under its name.
        let mut listing: Vec<(String, u64)> = entries.filter(|(path, _)| path != folder).collect();
        listing.sort();
        Ok(listing)
    }

    fn read(&self, path: &str, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let end = offset + len as u64;
        if len == 0 {
            return Ok(Vec::new());
        } else if !path.contains('/') {
            return self.fetch(path, offset..end).map(Into::into);
        }
        let (mut bytes, first, last) = (Vec::new(), offset / PAGE_BYTES, (end - 1) / PAGE_BYTES);
        for number in first..=last {
            let page = self.page(path, number, last)?;
            bytes.extend_from_slice(&page);
            if (page.len() as u64) < PAGE_BYTES {
                break;
            }
        }
        bytes.drain(..bytes.len().min((offset % PAGE_BYTES) as usize));
        bytes.truncate(len);
        Ok(bytes)
    }

    fn write_whole(&self, path: &str, parts: &[&[u8]]) -> io::Result<()> {
        let bytes = parts.concat();
        self.call(path, |store, path| async move { store.put(&path, bytes.into()).await.map(drop) })
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.call(path, |store, path| async move { store.delete(&path).await })
    }

    fn create(&self, _: &str) -> io::Result<Box<dyn DiskFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}
