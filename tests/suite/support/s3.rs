//! A real S3 server, SeaweedFS, on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use super::binary::Workspace;
use super::eventually;

const KEY: &str = "test-key";
const SECRET: &str = "test-secret";

/// It has one bucket, `twins`. Killed when dropped.
pub struct S3 {
    home: Workspace,
    ports: [u16; 8],
    process: Option<Child>,
}

impl S3 {
    pub fn new() -> Self {
        let listeners = [(); 8].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|it| it.local_addr().unwrap().port());
        let mut server = Self { home: Workspace::new(), ports, process: None };
        let identity = serde_json::json!({"name": "test", "actions": ["Admin", "Read", "Write", "List"],
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}]});
        server.home.write("s3.json", serde_json::json!({"identities": [identity]}).to_string());
        server.start();
        server
    }

    pub fn start(&mut self) {
        let services = ["master", "volume", "filer", "s3"].into_iter().zip(self.ports.chunks(2));
        let ports =
            services.flat_map(|(name, it)| [format!("-{name}.port={}", it[0]), format!("-{name}.port.grpc={}", it[1])]);
        let mut weed = Command::new("weed");
        weed.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json"])
            .args(["-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"])
            .args(ports)
            .current_dir(self.home.path(""));
        self.process = Some(weed.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("the S3 server takes a file", || {
            self.put("twins");
            self.put("twins/ready")
        });
    }

    fn put(&self, path: &str) -> bool {
        let mut curl = Command::new("curl");
        curl.args(["-sf", "--noproxy", "*", "-m", "10", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3"])
            .args(["-u", &format!("{KEY}:{SECRET}"), "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
            .args(["--data-binary", if path.contains('/') { "yes" } else { "" }])
            .arg(format!("http://127.0.0.1:{}/{path}", self.ports[6]));
        curl.output().unwrap().status.success()
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    /// A machine that has the credentials.
    pub fn client(&self) -> Workspace {
        let mut workspace = Workspace::new();
        workspace.1 = vec![
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.ports[6])),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ];
        workspace
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.stop();
    }
}
