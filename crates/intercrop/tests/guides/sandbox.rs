//! A machine of its own for one reader: a scratch folder, and as root, namespaces that hide the real one.
//!
//! Its network has no interface, and its `/run` is empty, so a lab there is the only one. The kernel ends all
//! its processes, and with them its labs, when its shell's input closes. That holds even if the test is killed.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs};

use intercrop_linux::privileges;
use tempfile::TempDir;

use crate::{BINARY, page};

const SECONDS_FOR_A_COMMAND: u32 = 180;
const ISOLATE: &str = "unshare --net --mount --pid --fork --kill-child --mount-proc \
    sh -c 'mount -t tmpfs run /run && exec bash'";
/// So that a command which needs `sudo`, and lacks it, fails. The build may lie in another user's home.
const DROP_PRIVILEGES: &str = "setpriv --inh-caps=-all --bounding-set=-all,+dac_override";

pub struct Sandbox {
    shell: Child,
    statuses: BufReader<ChildStdout>,
    is_root: bool,
    scratch: TempDir,
}

pub struct Outcome {
    pub succeeded: bool,
    /// Both streams, as a terminal shows them.
    pub output: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        let [bin, home, temporary] = ["bin", "home", "tmp"].map(|name| scratch.path().join(name));
        [&bin, &home, &temporary].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        symlink(BINARY, bin.join("intercrop")).unwrap();
        fs::write(bin.join("sudo"), "#!/bin/sh\nexec \"$@\"\n").unwrap();
        fs::set_permissions(bin.join("sudo"), fs::Permissions::from_mode(0o755)).unwrap();
        let copied = Command::new("cp").arg("-r").arg(page::root().join("examples")).arg(&home).status();
        assert!(copied.unwrap().success());

        let is_root = privileges::require_datapath().is_ok();
        let mut shell = Command::new("sh")
            .args(["-c", &format!("exec {}", if is_root { ISOLATE } else { "bash" })])
            .current_dir(home)
            .env("PATH", format!("{}:{}:/usr/sbin:/sbin", bin.display(), env::var("PATH").unwrap()))
            .env("TMPDIR", temporary)
            .env("LC_ALL", "C.UTF-8")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let statuses = BufReader::new(shell.stdout.take().unwrap());
        Self { shell, statuses, is_root, scratch }
    }

    /// Of a file in the folder where commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join("home").join(name)
    }

    /// Each command has a shell of its own, so `cd` and variables do not last.
    pub fn run(&mut self, command: &str) -> Outcome {
        let user = if self.is_root && !command.starts_with("sudo ") { DROP_PRIVILEGES } else { "" };
        let command = shlex::try_quote(command).unwrap();
        writeln!(
            self.shell.stdin.as_ref().unwrap(),
            "timeout -v -k 5 {SECONDS_FOR_A_COMMAND} {user} bash -eo pipefail -c {command} \
             </dev/null >../output 2>&1; echo $?"
        )
        .unwrap();
        let mut status = String::new();
        self.statuses.read_line(&mut status).unwrap();
        assert!(!status.is_empty(), "the sandbox's shell has ended");
        let output = fs::read(self.scratch.path().join("output")).unwrap();
        Outcome { succeeded: status == "0\n", output: String::from_utf8_lossy(&output).into_owned() }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.shell.wait();
    }
}
