//! A mount of the world's skills, and a provider that does as each test says.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::support::{Run, World, bin};

/// Runs `NAME.scan` or `NAME.resolve` if there is one, and otherwise says `current`.
const PROVIDER: &str = r#"
here=${0%/*} name=${2##*/}
echo "$*" >>"$here/calls"
if [ -f "$here/$name.$1" ]; then . "$here/$name.$1"; fi
printf '{"schemaVersion":1,"skillName":"%s","status":"pass","decision":"current"}' "$name"
"#;

/// Makes the file `waiting`, and holds the provider until there is a file `go`.
pub const GATE: &str = r#"touch "$here/waiting"; until [ -e "$here/go" ]; do sleep 0.02; done"#;

pub const SNAPSHOT: &str = ".skill-meta/versions/v000001.snapshot";

pub struct Mount<'a> {
    world: &'a World,
    pub child: Child,
    pub point: PathBuf,
    pub skills: PathBuf,
    pub announced: String,
}

impl World {
    pub fn source(&self) -> PathBuf {
        let source = self.root.join("skills");
        fs::create_dir_all(&source).unwrap();
        source
    }

    pub fn point(&self) -> PathBuf {
        self.root.join("mount point")
    }

    /// Writes a file of a skill behind the mount.
    pub fn put(&self, path: &str, content: &str) {
        self.write(self.source().join(path), content);
    }

    pub fn live(&self, path: &str) -> String {
        self.read(self.source().join(path))
    }

    pub fn approved(&self, name: &str, files: &[(&str, &str)]) -> String {
        let dir = self.skill(name, files);
        self.approve(&dir, &[]);
        dir
    }

    pub fn revoke(&self, dir: &str) {
        self.run(&["trust", "revoke", self.run(&["digest", dir]).ok().stdout.trim()]).ok();
    }

    /// The decision command of the scripted provider.
    pub fn scripted(&self) -> String {
        format!("sh {}", self.write(self.root.join("provider/run"), PROVIDER).display())
    }

    pub fn script(&self, name: &str, verb: &str, script: &str) {
        let new = self.write(self.root.join("provider/new"), script);
        fs::rename(new, self.root.join(format!("provider/{name}.{verb}"))).unwrap();
    }

    pub fn answer(&self, name: &str, answer: &Value) {
        self.script(name, "resolve", &format!("cat <<'END'\n{answer}\nEND\nexit"));
    }

    pub fn calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.root.join("provider/calls")).unwrap_or_default();
        calls.lines().map(str::to_owned).collect()
    }

    pub fn mount_command(&self, point: &Path, options: &[&str]) -> Command {
        // Without `setsid`, so that the child is skillrein itself.
        let mut command = Command::new(bin());
        command.arg("mount").arg(self.source()).arg(point).args(options).current_dir(&self.ws);
        command.env_clear().env("HOME", &self.home).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.stdin(Stdio::null());
        command
    }

    pub fn refuses_mount(&self, options: &[&str]) -> Run {
        Run::of(&mut self.mount_command(&self.point(), options)).fails()
    }

    pub fn mount(&self, options: &[&str]) -> Mount<'_> {
        self.mount_at(self.point(), options)
    }

    pub fn mount_scripted(&self, options: &[&str]) -> Mount<'_> {
        self.mount(&[&["--decision-command", &self.scripted()], options].concat())
    }

    pub fn mount_at(&self, point: PathBuf, options: &[&str]) -> Mount<'_> {
        let errors = self.root.join("stderr");
        let mut command = self.mount_command(&point, options);
        command.stdout(Stdio::piped()).stderr(File::create(&errors).unwrap());
        let mut child = command.spawn().unwrap();
        let mut announced = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut announced).unwrap();
        let skills = if point == self.source() { point.clone() } else { point.join("skills") };
        let mount = Mount { world: self, child, point, skills, announced };
        assert!(mount.announced.starts_with("mounted "), "{}", self.read(errors));
        mount
    }
}

pub fn answer(name: &str, status: &str, decision: &str) -> Value {
    let is_fallback = decision == "fallback";
    json!({
        "schemaVersion": 1, "skillName": name, "status": status, "decision": decision,
        "reason": null, "currentVersion": null, "trustedVersion": null,
        "target": is_fallback.then_some(SNAPSHOT),
        "targetKind": is_fallback.then_some("relative_to_skill_dir"),
    })
}

impl Mount<'_> {
    pub fn path(&self, path: &str) -> PathBuf {
        self.skills.join(path)
    }

    pub fn inbox(&self, path: &str) -> PathBuf {
        self.point.join(".skillfs-inbox").join(path)
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Without skill-discover and the inbox.
    pub fn names(&self) -> Vec<String> {
        let is_own = |name: &String| name == "skill-discover" || name == ".skillfs-inbox";
        list(&self.skills).into_iter().filter(|name| !is_own(name)).collect()
    }

    pub fn lacks(&self, path: &str) -> bool {
        errno(self.path(path).symlink_metadata()) == Some(libc::ENOENT)
    }

    #[track_caller]
    pub fn comes_to_show(&self, path: &str, content: &str) {
        let shows = || fs::read_to_string(self.path(path)).is_ok_and(|it| it == content);
        eventually(&format!("{path} holds {content:?}"), shows);
    }

    #[track_caller]
    pub fn comes_to_lack(&self, path: &str) {
        eventually(&format!("{path} is gone"), || self.lacks(path));
    }

    /// Runs a script in the skills' folder.
    pub fn sh(&self, script: &str) -> Run {
        Run::of(self.world.program("sh").args(["-ec", script]).current_dir(&self.skills))
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The records of one type in the mount's log.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let records = self.world.records(&["--workspace", self.point.to_str().unwrap()]);
        records.into_iter().filter(|record| record["type"] == kind).collect()
    }

    /// Waits for a record about a skill that has this text in it.
    #[track_caller]
    pub fn comes_to_log(&self, kind: &str, name: &str, text: &str) {
        let matches = |it: &Value| it["name"] == name && it.to_string().contains(text);
        eventually(&format!("{kind} {name} {text}"), || self.records(kind).iter().any(matches));
    }
}

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        let stopped = Run::of(self.world.command(&["stop"]).arg(&self.point));
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.world.read(self.world.root.join("stderr")));
        } else {
            stopped.ok();
        }
    }
}

pub fn list(dir: &Path) -> Vec<String> {
    let names = fs::read_dir(dir).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

pub fn errno<T>(result: io::Result<T>) -> Option<i32> {
    result.err().and_then(|error| error.raw_os_error())
}

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

pub fn is_mounted(point: &Path) -> bool {
    let spelled = format!(" {} ", point.to_str().unwrap().replace(' ', "\\040"));
    String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").unwrap()).contains(&spelled)
}

/// A zombie counts as ended.
pub fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|it| !it.contains(") Z "))
}

/// The limit is well under the period of the mount's sweep, which must not be what passes a test.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(20), "never true: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
