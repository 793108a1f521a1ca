//! Runs the real binary in a folder of its own, with a cleared environment.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use kubetwin::api::twin_service_client::TwinServiceClient;
use serde_json::Value;
use tempfile::TempDir;
use tonic::transport::Channel;

/// Its folder, and more variables for each command.
pub struct Workspace(TempDir, pub Vec<(&'static str, String)>);

pub struct Run {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Workspace {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap(), Vec::new())
    }

    /// With the recorded outage in its store.
    pub fn with_recording() -> Self {
        let workspace = Self::new();
        workspace.import("watch.jsonl", super::recorded("watch.jsonl"));
        workspace
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn import(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        self.write(name, contents);
        self.ok(&format!("import {name}"))
    }

    /// Arguments are separated by spaces; a `~` is a space inside one.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubetwin"));
        command.args(arguments.split(' ').map(|word| word.replace('~', " "))).current_dir(self.0.path());
        command
            .env_clear()
            .env("HOME", self.0.path())
            .env("TZ", "UTC")
            .env("KUBETWIN_STORE", "store")
            .envs(self.1.iter().cloned())
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    pub fn ok(&self, arguments: &str) -> String {
        let run = self.run(arguments);
        assert_eq!(run.status, 0, "kubetwin {arguments}: {}", run.err);
        run.out
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} -o json"))).unwrap()
    }

    /// What someone at a terminal would see.
    pub fn transcript(&self, commands: &[&str]) -> String {
        let show = |arguments: &&str| {
            let Run { status, out, err } = self.run(arguments);
            let status = if status == 0 { String::new() } else { format!("[exit {status}]\n") };
            format!("$ kubetwin {}\n{err}{out}{status}", arguments.replace('~', " "))
        };
        commands.iter().map(show).collect::<Vec<_>>().join("\n")
    }

    pub fn serve(&self) -> Server {
        Server::start(&mut self.command("serve --listen 127.0.0.1:0"))
    }

    /// Every file in the store, in order of path.
    pub fn store_files(&self) -> Vec<PathBuf> {
        let (mut folders, mut files) = (vec![self.path("store")], Vec::new());
        while let Some(folder) = folders.pop() {
            for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() { folders.push(path) } else { files.push(path) }
            }
        }
        files.sort();
        files
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }
}

/// Killed when dropped.
pub struct Server {
    pub process: Child,
    pub address: String,
    log: Arc<Mutex<String>>,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let serving = lines.by_ref().inspect(|line| eprintln!("{line}")).find(|line| line.contains("Serving "));
        let address = serving
            .expect("the server did not start")
            .rsplit("://")
            .next()
            .unwrap()
            .trim_end_matches(['"', '}'])
            .to_owned();
        let log = Arc::<Mutex<String>>::default();
        let writer = log.clone();
        std::thread::spawn(move || {
            for line in lines {
                eprintln!("{line}");
                *writer.lock().unwrap() += &(line + "\n");
            }
        });
        Self { process, address, log }
    }

    /// What it has logged since it began to serve.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The whole response to a plain HTTP request. `headers` may replace the Host.
    pub fn get(&self, path: &str, headers: &[&str]) -> String {
        let host =
            (!headers.iter().any(|header| header.starts_with("Host"))).then(|| format!("Host: {}", self.address));
        let headers: String =
            headers.iter().copied().chain(host.as_deref()).map(|header| format!("{header}\r\n")).collect();
        let (mut socket, mut response) =
            (TcpStream::connect(self.address.replace("0.0.0.0", "127.0.0.1")).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    }

    pub async fn channel(&self) -> Channel {
        Channel::from_shared(format!("http://{}", self.address)).unwrap().connect().await.unwrap()
    }

    /// With gRPC's default limits.
    pub async fn client(&self) -> TwinServiceClient<Channel> {
        TwinServiceClient::new(self.channel().await)
    }

    pub fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Returns its exit status.
    pub fn stop(mut self) -> Option<i32> {
        self.signal("TERM");
        self.process.wait().unwrap().code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
