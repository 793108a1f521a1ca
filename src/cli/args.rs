//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::clusters::Cluster;
use super::limits::{self, Limit};
use super::when::When;
use crate::api::Scope;
use crate::error::{Error, Result};

const AFTER_HELP: &str = "\
A TIME is RFC 3339, a local date and time, `03:12`, `15m ago`, or `seq:N` for the time of record N.
Exit status: 0 success, 1 error, 2 wrong usage, 3 bad records, damage, or an incident that --fail-on names.";

/// A flight recorder and digital twin for a Kubernetes cluster
#[derive(Parser)]
#[command(name = "kubetwin", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Walk through a real recorded outage, then serve its web page; needs no cluster
    Demo {
        /// HOST:PORT for the page [default: a free local port, if this is a terminal]
        #[arg(long)]
        listen: Option<String>,
    },
    /// Add kubectl output, dumps, bundles, audit logs, node logs or watch streams to the store
    Import {
        /// Files, folders, archives, or - for standard input
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
    /// Show objects as they were; `get record N` shows a record that an answer cites
    Get {
        /// KIND[,KIND...] [NAME...], or KIND/NAME...
        #[arg(required = true)]
        what: Vec<String>,
        /// Keep managedFields in JSON and YAML output
        #[arg(long)]
        show_managed_fields: bool,
        /// Add a column of labels
        #[arg(long)]
        show_labels: bool,
        /// Such as spec.nodeName=a1
        #[arg(long, value_name = "SELECTOR")]
        field_selector: Option<String>,
    },
    /// Show pod conditions, as the cluster reported them and as the events imply
    Conditions {
        /// NAME or pod/NAME
        #[arg(num_args = 0..=2)]
        pod: Vec<String>,
    },
    /// Show how evenly pods were spread, for each constraint; with --from, its history
    Skew {
        /// NAME or KIND/NAME
        #[arg(num_args = 0..=2)]
        workload: Vec<String>,
        /// Measure every workload's own pods by this node label, constraint or not
        #[arg(long, value_name = "LABEL")]
        topology_key: Option<String>,
    },
    /// Explain what a pod, workload or node waits on, or what ended it
    Why {
        /// KIND/NAME, a pod's name, or an address that a pod held
        #[arg(required = true, num_args = 1..=2)]
        subject: Vec<String>,
    },
    /// List faults, grouped by cause, the worst first; in all namespaces unless -n is given
    Incidents {
        /// Only those that touch this pod, workload or node
        #[arg(num_args = 0..=2)]
        subject: Vec<String>,
        /// Exit with status 3 if there is one of this severity or worse, or with this cause; repeatable
        #[arg(long, value_name = "SEVERITY|CAUSE", value_delimiter = ',')]
        fail_on: Vec<String>,
        /// Show the open ones, then each as it begins, grows or ends
        #[arg(long, visible_alias = "watch", short = 'w')]
        follow: bool,
    },
    /// Write up one incident, or all those of a span, in Markdown
    Report {
        /// An ID from `kubetwin incidents`
        incident: Option<String>,
    },
    /// Show start-up time by stage, for each pod and as percentiles
    Startup {
        /// NAME or pod/NAME
        #[arg(num_args = 0..=2)]
        pod: Vec<String>,
        /// node, zone, workload, namespace, runtime-class, kubelet, or any label of the pod or its node
        #[arg(long, value_name = "KEY")]
        by: Option<String>,
        /// Show the share of pods whose sandbox took less than this, such as 10s
        #[arg(long, value_name = "DURATION")]
        objective: Option<jiff::SignedDuration>,
    },
    /// Show CloneSet pods' states, what holds them, and why a rollout is stalled
    Lifecycle {
        /// A CloneSet's or a pod's name
        #[arg(num_args = 0..=2)]
        subject: Vec<String>,
    },
    /// Show what changed between --from and --to, in all namespaces unless -n or a name is given
    Diff {
        /// KIND or KIND/NAME
        #[arg(num_args = 0..=2)]
        subject: Vec<String>,
    },
    /// Show each node's verdict on a pod; with no name, on every unbound pod
    Fit {
        /// NAME or pod/NAME
        #[arg(num_args = 0..=2)]
        pod: Vec<String>,
        /// Judge a Pod or a workload that has not been applied, in YAML or JSON
        #[arg(long, value_name = "PATH", conflicts_with = "pod")]
        manifest: Option<PathBuf>,
        /// Change the pod's spread constraints first, as in nodeTaintsPolicy=Honor; repeatable
        #[arg(long, value_name = "FIELD=VALUE")]
        set: Vec<String>,
    },
    /// Play out changes to the cluster or a workload; it writes nothing
    Whatif(Changes),
    /// Show what happened to a pod, node, workload or namespace
    Timeline {
        /// KIND/NAME, or a pod's name
        #[arg(required = true, num_args = 1..=2)]
        subject: Vec<String>,
    },
    /// Stream the typed events of a span, in all namespaces unless -n is given
    Replay {
        /// KIND or KIND/NAME
        #[arg(num_args = 0..=2)]
        subject: Vec<String>,
        /// 1 is real time, 60 a minute each second; by default there is no waiting
        #[arg(long)]
        speed: Option<f64>,
        /// Go on with new records as they reach the server
        #[arg(long, visible_alias = "watch", short = 'w')]
        follow: bool,
    },
    /// Run the real kubectl against a past moment, as in `kubetwin kubectl --at 03:12 -- get pods -A`
    Kubectl {
        /// How fast a watch replays: 1 is real time; by default there is no waiting
        #[arg(long, default_value_t = 0.0, hide_default_value = true)]
        speed: f64,
        /// For kubectl
        #[arg(required = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Print a kubeconfig that shows a past moment to any Kubernetes client
    Kubeconfig {
        /// How fast a watch replays: 1 is real time, and 0 is no waiting
        #[arg(long, default_value_t = 1.0)]
        speed: f64,
    },
    /// Write a span or a namespace as one file that -f opens, or as Parquet tables
    Export {
        /// A file, which is compressed if it ends in .zst; for Parquet, a folder or s3://BUCKET/FOLDER [default: standard output]
        #[arg(required_if_eq("format", "parquet"))]
        destination: Option<PathBuf>,
        #[arg(long, default_value = "stream")]
        format: ExportFormat,
    },
    /// Show the record's range, gaps and size
    Status,
    /// Check every checksum in the store
    Verify,
    /// Serve the web page, gRPC and the Kubernetes API of the past
    Serve {
        #[command(flatten)]
        serving: Serving,
    },
    /// Watch a cluster, and serve the twin meanwhile; -n takes a list, and the default is all namespaces
    Record {
        /// [default: $KUBECONFIG, ~/.kube/config, or the pod's own service account]
        #[arg(long, value_name = "PATH")]
        kubeconfig: Option<PathBuf>,
        /// The kubeconfig context to use
        #[arg(long)]
        context: Option<String>,
        /// More kinds to record, such as services,rollouts.argoproj.io
        #[arg(long, value_delimiter = ',')]
        kinds: Vec<String>,
        #[command(flatten)]
        serving: Serving,
    },
    /// Print a shell's completions, as in `source <(kubetwin completions bash)`
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    /// A timed watch stream
    Stream,
    /// Tables of events, pod start-ups and skew, by cluster and day
    Parquet,
}

/// NODES is a node's name or a label selector. Each option is repeatable.
#[derive(Args)]
pub struct Changes {
    /// Make a zone's nodes unreachable
    #[arg(long, value_name = "ZONE")]
    pub lose_zone: Vec<String>,
    /// Cordon nodes, by name or label selector, and evict their pods
    #[arg(long, value_name = "NODES")]
    pub drain: Vec<String>,
    /// Taint nodes, as in `--taint c1 repair=true:NoSchedule`
    #[arg(long, num_args = 2, value_names = ["NODES", "TAINT"])]
    pub taint: Vec<String>,
    /// Add copies of a node, as in `a1:3`, or with other labels, as in `a1:3:topology.kubernetes.io/zone=d`
    #[arg(long, value_name = "NODE:COUNT[:LABELS]")]
    pub add_nodes: Vec<String>,
    /// Scale a workload, as in web=10
    #[arg(long, value_name = "WORKLOAD=REPLICAS")]
    pub scale: Vec<String>,
    /// Replace a workload's pods by a new revision
    #[arg(long, value_name = "WORKLOAD")]
    pub roll: Vec<String>,
    /// Change a workload's spread constraints, as in `--set web nodeTaintsPolicy=Honor`
    #[arg(long, num_args = 2, value_names = ["WORKLOAD", "FIELD=VALUE"])]
    pub set: Vec<String>,
}

#[derive(Args)]
pub struct Serving {
    /// HOST:PORT; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:7312")]
    pub listen: String,
    /// The server's certificate chain, in PEM
    #[arg(long, value_name = "PATH", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "PATH", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The token that allows reading
    #[arg(long, value_name = "PATH")]
    pub read_token_file: Option<PathBuf>,
    /// The token that allows appending
    #[arg(long, value_name = "PATH")]
    pub append_token_file: Option<PathBuf>,
    /// State that a proxy in front provides TLS and decides who may read
    #[arg(long)]
    pub behind_proxy: bool,
    /// How long recorded and appended evidence is kept, or `forever` [default: 7d for record, forever for serve]
    #[arg(long, value_name = "AGE", value_parser = limits::age)]
    pub retain: Option<Limit<Duration>>,
    /// How much of it is kept, or `unlimited` [default: 4GiB for record, unlimited for serve]
    #[arg(long, value_name = "SIZE", value_parser = limits::size)]
    pub retain_size: Option<Limit<u64>>,
    /// How often new records are shipped to --archive
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = limits::delay)]
    pub archive_delay: Duration,
    #[arg(long, default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The store, or an archive to read [default: $KUBETWIN_STORE, or one in your data folder]
    #[arg(long, global = true, value_name = "DIR")]
    pub store: Option<PathBuf>,
    /// A folder or s3://BUCKET/FOLDER that record, serve and import ship the store to; other commands answer from it
    #[arg(long, global = true, value_name = "LOCATION")]
    pub archive: Option<PathBuf>,
    /// One of a server's clusters; or, as NAME=LOCATION, a store or an archive to answer for; repeatable
    #[arg(long = "cluster", global = true, value_name = "NAME[=LOCATION]")]
    pub clusters: Vec<Cluster>,
    /// Every cluster of the server, for incidents, status and Parquet
    #[arg(long, global = true, conflicts_with = "clusters")]
    pub all_clusters: bool,
    /// Ask a remote twin
    #[arg(long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// The token for --server [default: $KUBETWIN_TOKEN]
    #[arg(long, global = true, value_name = "PATH")]
    pub token_file: Option<PathBuf>,
    /// The authority that signed the certificate of --server [default: the system's]
    #[arg(long, global = true, value_name = "PATH")]
    pub ca_file: Option<PathBuf>,
    /// Answer straight from a file, with no store; repeatable
    #[arg(short, long = "filename", global = true, value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// The moment [default: the end of the record]; for import, when the lists were taken
    #[arg(long, global = true, value_name = "TIME", allow_hyphen_values = true)]
    pub at: Option<When>,
    /// The start of a span [default: the start of the record]
    #[arg(long, global = true, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<When>,
    /// The end of a span [default: the end of the record]
    #[arg(long, global = true, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<When>,
    /// The namespace [default: default]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// A label selector, such as app=web
    #[arg(short = 'l', long, global = true)]
    pub selector: Option<String>,
    /// The output format [default: a table]
    #[arg(short, long, global = true)]
    pub output: Option<Format>,
    /// Leave out a table's headings
    #[arg(long, global = true)]
    pub no_headers: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
    Name,
}

impl Options {
    pub fn scope(&self, name: &str) -> Scope {
        let namespace = if self.all_namespaces { "" } else { self.namespace.as_deref().unwrap_or("default") };
        Scope {
            namespace: namespace.into(),
            name: name.into(),
            label_selector: self.selector.clone().unwrap_or_default(),
        }
    }

    /// For the commands that cover every namespace unless one is named.
    pub fn everywhere_by_default(&self) -> Self {
        Self { all_namespaces: self.all_namespaces || self.namespace.is_none(), ..self.clone() }
    }

    pub fn is_wide(&self) -> bool {
        self.output == Some(Format::Wide)
    }

    pub fn store_path(&self) -> Result<PathBuf> {
        let from_environment = || std::env::var_os("KUBETWIN_STORE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let default = || Some(dirs::data_dir()?.join("kubetwin").join("store"));
        let path = self.store.clone().or_else(from_environment).or_else(default);
        path.ok_or_else(|| Error::invalid("there is no home folder to keep a store in").advise("name one with --store"))
    }
}

/// The kind and the name in `KIND/NAME` or `KIND NAME`. A single word is a name.
pub fn kind_and_name(words: &[String]) -> (&str, &str) {
    match words {
        [] => ("", ""),
        [word] => word.split_once('/').unwrap_or(("", word)),
        [kind, name, ..] => (kind, name),
    }
}

/// The same, where a single word is a kind.
pub fn kind_or_both(words: &[String]) -> (&str, &str) {
    match kind_and_name(words) {
        ("", kind) => (kind, ""),
        both => both,
    }
}
