//! Fetching with the `git` program. Nothing is ever checked out: files are written from git's
//! objects, so no hook, filter, attribute or line-end setting can run or change a byte.

use std::{
    collections::HashMap,
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{OpenOptionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
    process::{Child, Command, Stdio},
};

use indicatif::ProgressBar;
use skillrein_core::{
    base::{Context, Error, Result, files, text::escape},
    lock::{Commit, is_hex},
    skill::{MAX_FILES, is_linkable, is_litter, is_outside_digest},
};

use super::lfs::Pointer;

const MAX_OBJECTS: usize = 1_000_000;
const LONGEST_PATH: u64 = 4096;
/// The type in a submodule's mode.
const SUBMODULE: u32 = 0o160_000;

/// The person's own settings stay, for their credentials and proxies; these override them.
const SETTINGS: [&str; 8] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "fetch.bundleURI=",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
];

/// These would point git at another repository, as they do when skillrein runs from a git hook.
const REPOSITORY_VARIABLES: [&str; 9] = [
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
    "GIT_GRAFT_FILE",
    "GIT_QUARANTINE_PATH",
];

struct Object {
    mode: u32,
    id: String,
    path: PathBuf,
}

impl Object {
    fn is(&self, kind: u32) -> bool {
        self.mode & libc::S_IFMT == kind
    }
}

pub struct Submodule {
    pub path: PathBuf,
    pub commit: String,
    /// `None` if a clone would leave it empty: `.gitmodules` omits it, or says `update = none`.
    pub url: Option<String>,
}

/// A skill's folder while it is written, from one repository or from several.
pub struct Extraction<'a> {
    to: &'a Path,
    files: usize,
    links: Vec<(OsString, PathBuf)>,
}

impl<'a> Extraction<'a> {
    pub fn new(to: &'a Path) -> Self {
        Self { to, files: 0, links: Vec::new() }
    }

    /// Links come last, so that nothing is ever written through one.
    pub fn finish(self) -> Result<()> {
        self.links.iter().try_for_each(|(target, at)| symlink(target, at).at("extract", at))
    }
}

/// Whether a server may be given the person's credentials.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Login {
    Allowed,
    /// Many a helper or header gives one token to whichever server asks.
    Anonymous,
}

impl Login {
    fn git(self, dir: &Path) -> Command {
        let mut command = git(dir);
        if self == Self::Anonymous {
            command.args(["-c", "credential.helper=", "-c", "http.extraHeader="]);
            command.args(["-c", "http.emptyAuth=false"]);
            command.env("GIT_ASKPASS", "").env("GIT_TERMINAL_PROMPT", "0");
        }
        command
    }
}

/// One fetched commit.
pub struct Repository {
    pub dir: PathBuf,
    pub url: OsString,
    pub login: Login,
    pub commit: Commit,
    objects: Vec<Object>,
}

impl Repository {
    /// Fetches `reference`, or the default branch, into the new folder `dir`.
    pub fn fetch(url: &OsStr, login: Login, reference: Option<&str>, dir: PathBuf) -> Result<Self> {
        let reference = reference.unwrap_or("HEAD");
        let is_special = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
        if reference.is_empty()
            || reference.starts_with(['-', '+'])
            || reference.contains(is_special)
        {
            return Err(Error::input(format!("`{reference}` is not a branch, tag or commit")));
        }
        init(&dir)?;
        let fetch = |depth: &[&str], what: &[&str]| {
            let mut command = login.git(&dir);
            command.args(["fetch", "--progress", "--no-tags", "--no-recurse-submodules"]);
            run(command.args(depth).arg("--").arg(url).args(what))
        };
        let shallow = fetch(&["--depth=1"], &[reference]).or_else(|e| {
            // A server of plain files can only hand out the whole history.
            if e.details.iter().any(|line| line.contains("shallow")) {
                fetch(&[], &[reference])
            } else {
                Err(e)
            }
        });
        let fetched = match shallow {
            Ok(_) => Ok("FETCH_HEAD"),
            // Some servers hand out only the tips of branches, and none takes a short commit.
            Err(_) if reference.len() >= 7 && is_hex(reference) => {
                fetch(&[], &["+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*"])
                    .map(|_| reference)
            }
            Err(e) => Err(e),
        };
        let (address, url) = (url.to_owned(), url.display());
        let fetched = fetched.map_err(|e| {
            Error::runtime(format!("cannot fetch {reference} from {url}"))
                .details([e.message].into_iter().chain(e.details))
                .help(match login {
                    Login::Allowed => {
                        "check the URL and the ref, and that `git ls-remote URL` works"
                    }
                    Login::Anonymous => {
                        "your credentials go only to the host that you named; if this one needs \
                         them, clone the repository with its submodules and add that folder"
                    }
                })
        })?;

        let named =
            run(git(&dir).args(["rev-parse", "--verify"]).arg(format!("{fetched}^{{commit}}")));
        let commit = named.ok().and_then(|name| String::from_utf8(name).ok()?.trim().parse().ok());
        // A branch can be named like a commit, and is no substitute for it.
        let wanted = reference.parse::<Commit>().ok();
        let commit = commit.filter(|commit| wanted.is_none_or(|wanted| wanted == *commit)).ok_or_else(|| {
            Error::check(format!("{url} has no commit {reference}"))
                .help("its history may have been rewritten; `skillrein update` reviews what is there now")
        })?;
        let objects = list(&dir, &commit)?;
        Ok(Self { dir, url: address, login, commit, objects })
    }

    pub fn git(&self) -> Command {
        self.login.git(&self.dir)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.objects.iter().map(|object| object.path.as_path())
    }

    pub fn submodules(&self) -> Vec<Submodule> {
        let links = self.objects.iter().filter(|object| object.is(SUBMODULE));
        let links = Vec::from_iter(links);
        if links.is_empty() {
            return Vec::new();
        }
        let mut command = git(&self.dir);
        command.args(["config", "--no-includes", "--list", "-z", "--blob"]);
        // If it cannot be read, each submodule is reported as having no URL.
        let listed = command.arg(format!("{}:.gitmodules", self.commit)).output();
        let listed = listed.map(|output| output.stdout).unwrap_or_default();
        let listed = String::from_utf8_lossy(&listed);
        let settings: HashMap<_, _> =
            listed.split('\0').filter_map(|setting| setting.split_once('\n')).collect();
        let url_by_path = settings.iter().filter_map(|(key, path)| {
            let name = key.strip_suffix(".path")?;
            let setting = |key| settings.get(&*format!("{name}.{key}")).copied();
            Some((Path::new(path), setting("url").filter(|_| setting("update") != Some("none"))?))
        });
        let urls: HashMap<_, _> = url_by_path.collect();
        let submodule = |Object { path, id, .. }: &Object| Submodule {
            path: path.clone(),
            commit: id.clone(),
            url: urls.get(path.as_path()).map(|url| (*url).to_owned()),
        };
        links.into_iter().map(submodule).collect()
    }

    /// Writes what the digest covers of the folder `within` to the skill's folder `at`, and returns
    /// the files that look like Git LFS pointers. A link to elsewhere in the repository is
    /// replaced by what it leads to.
    pub fn extract(
        &self,
        within: &Path,
        at: &Path,
        skill: &mut Extraction<'_>,
    ) -> Result<Vec<Pointer>> {
        let mut inside = Vec::new();
        let placed = self.below(within).map(|(path, object)| (at.join(path), object));
        for (path, object) in placed.filter(|(path, _)| !is_outside_digest(path)) {
            match self.files_behind(object, within) {
                Some(files) => inside.extend(
                    files.into_iter().map(|(rest, file)| (path.iter().chain(rest).collect(), file)),
                ),
                None => inside.push((path, object)),
            }
            if skill.files + inside.len() > MAX_FILES {
                return Err(Error::input("the skill is over the limit of 100,000 files"));
            }
        }
        skill.files += inside.len();
        self.write(&inside, skill)
    }

    /// With their paths from `folder`. A file is below itself.
    fn below(&self, folder: &Path) -> impl Iterator<Item = (&Path, &Object)> {
        self.objects.iter().filter_map(move |it| Some((it.path.strip_prefix(folder).ok()?, it)))
    }

    /// If `link` is one, and leads out of the `skill` to ordinary files.
    fn files_behind(&self, link: &Object, skill: &Path) -> Option<Vec<(&Path, &Object)>> {
        let target =
            link.is(libc::S_IFLNK).then(|| self.follow(PathBuf::new(), &link.path, &mut 40))??;
        let is_apart = !target.starts_with(skill) && !skill.starts_with(&target);
        let files = Vec::from_iter(self.below(&target).filter(|(rest, _)| !is_litter(rest)));
        let are_plain = files.iter().all(|(_, it)| it.is(libc::S_IFREG) && is_linkable(&it.path));
        (is_apart && are_plain && !files.is_empty()).then_some(files)
    }

    /// Resolves `path` from `at` as the kernel would; `None` once it leaves the repository.
    fn follow(&self, mut at: PathBuf, path: &Path, links_left: &mut u32) -> Option<PathBuf> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => at.pop().then_some(())?,
                Component::RootDir | Component::Prefix(_) => return None,
                Component::Normal(name) => {
                    let next = at.join(name);
                    let is_link = |it: &&Object| it.is(libc::S_IFLNK) && it.path == next;
                    at = match self.objects.iter().find(is_link) {
                        Some(link) => {
                            *links_left = links_left.checked_sub(1)?;
                            self.follow(at, &self.target_of(link)?, links_left)?
                        }
                        None => next,
                    };
                }
            }
        }
        Some(at)
    }

    fn target_of(&self, link: &Object) -> Option<PathBuf> {
        let mut git = Running::start(git(&self.dir).args(["cat-file", "blob", &link.id])).ok()?;
        let mut target = Vec::new();
        git.0.stdout.take()?.take(LONGEST_PATH).read_to_end(&mut target).ok()?;
        Some(OsString::from_vec(target).into())
    }

    /// Each object goes to its path in the skill.
    fn write(
        &self,
        inside: &[(PathBuf, &Object)],
        Extraction { to, links, .. }: &mut Extraction<'_>,
    ) -> Result<Vec<Pointer>> {
        let mut command = git(&self.dir);
        let mut reader =
            Running::start(command.args(["cat-file", "--batch"]).stdin(Stdio::piped()))?;
        let (Some(mut requests), Some(blobs)) = (reader.0.stdin.take(), reader.0.stdout.take())
        else {
            return Err(Error::runtime("cannot talk to git"));
        };
        let (mut blobs, mut pointers) = (BufReader::new(blobs), Vec::new());
        for (path, object) in inside {
            let both = [path, &object.path].map(|path| path.as_os_str().as_bytes());
            let mut parts = both.iter().flat_map(|path| path.split(|byte| *byte == b'/'));
            if parts.any(|part| {
                matches!(part, b"" | b"." | b"..") || part.eq_ignore_ascii_case(b".git")
            }) {
                let path = object.path.display();
                return Err(Error::check(format!("the repository holds the unsafe path {path}")));
            }
            if object.is(SUBMODULE) {
                continue;
            }
            let mut write = || {
                let at = to.join(path);
                fs::create_dir_all(files::parent(&at))?;
                writeln!(requests, "{}", object.id)?;
                let size = blob_size(&mut blobs)?;
                let (mut blob, mut head) = ((&mut blobs).take(size), Vec::new());
                (&mut blob).take(LONGEST_PATH).read_to_end(&mut head)?;
                if object.is(libc::S_IFLNK) {
                    links.push((OsString::from_vec(head), at));
                } else {
                    pointers.extend(Pointer::parse(&head, &object.path, &object.id, &at));
                    let mode = if object.mode & 0o100 == 0 { 0o644 } else { 0o755 };
                    let mut file =
                        File::options().write(true).create_new(true).mode(mode).open(at)?;
                    io::copy(&mut head.as_slice().chain(&mut blob), &mut file)?;
                }
                if blob.limit() > 0 {
                    return Err(io::Error::other("it is cut short, or too long for a link"));
                }
                blobs.read_exact(&mut [0])
            };
            write().at("extract", &object.path)?;
        }
        Ok(pointers)
    }
}

/// Splits a web page's `REF/PATH`, by the refs that the repository has. `dir` is a new folder.
pub fn split_location(url: &OsStr, location: &Path, dir: &Path) -> Result<(String, PathBuf)> {
    let mut names = location.iter();
    let first = names.next().unwrap_or_default().display().to_string();
    // A branch can be named like a commit, and is no substitute for it.
    if first == "HEAD" || first.parse::<Commit>().is_ok() {
        return Ok((first, names.collect()));
    }
    init(dir)?;
    let starts = location.ancestors().filter(|start| !start.as_os_str().is_empty());
    let mut command = git(dir);
    command.args(["ls-remote", "--heads", "--tags", "--refs", "--"]).arg(url);
    // Git matches a pattern against the end of a ref's name.
    command.args(starts.clone().map(|start| short(start).unwrap_or(start)));
    let listed = command.stderr(Stdio::piped()).output().doing("run git")?;
    if !listed.status.success() {
        let said = String::from_utf8_lossy(&listed.stderr);
        return Err(Error::runtime(format!("cannot list the branches of {}", url.display()))
            .details(said.lines().take(10).map(|line| format!("git: {line}")))
            .help("check the URL, and that `git ls-remote URL` works"));
    }
    let listed = String::from_utf8_lossy(&listed.stdout);
    let refs = Vec::from_iter(listed.lines().filter_map(|line| line.split('\t').nth(1)));
    let named = |name: &Path| {
        let fits = |full: &&str| *full == name || short(Path::new(full)) == Some(name);
        Vec::from_iter(refs.iter().copied().filter(fits))
    };
    for start in starts {
        // They are sorted, so a branch comes before a tag.
        let Some(full) = named(start).first().map(|full| Path::new(*full)) else { continue };
        let name = short(full).filter(|name| named(name).len() == 1).unwrap_or(full);
        let path = location.iter().skip(start.iter().count()).collect();
        return Ok((name.display().to_string(), path));
    }
    if is_hex(&first) {
        return Ok((first, names.collect()));
    }
    let (url, location) = (url.display(), short(location).unwrap_or(location).display());
    Err(Error::check(format!("{url} has no branch or tag that `{location}` starts with"))
        .help("it may have been merged and deleted: copy the address from the default branch"))
}

fn short(name: &Path) -> Option<&Path> {
    ["refs/heads", "refs/tags"].iter().find_map(|kind| name.strip_prefix(kind).ok())
}

fn init(dir: &Path) -> Result<()> {
    files::private_dir(dir)?;
    run(git(dir).args(["init", "--quiet", "--bare", "--template="])).map(drop)
}

fn blob_size(blobs: &mut impl BufRead) -> io::Result<u64> {
    let mut header = String::new();
    blobs.read_line(&mut header)?;
    let size = header.trim_end().split_once(" blob ").and_then(|(_, size)| size.parse().ok());
    size.ok_or_else(|| io::Error::other("git does not have its contents"))
}

fn list(dir: &Path, commit: &Commit) -> Result<Vec<Object>> {
    let mut git =
        Running::start(git(dir).args(["ls-tree", "-r", "-z", "--full-tree", &commit.to_string()]))?;
    let parse = |line: &[u8]| {
        let mut halves = line.splitn(2, |byte| *byte == b'\t');
        let mut words = str::from_utf8(halves.next()?).ok()?.split(' ');
        Some(Object {
            mode: u32::from_str_radix(words.next()?, 8).ok()?,
            id: words.nth(1)?.to_owned(),
            path: OsStr::from_bytes(halves.next()?).into(),
        })
    };
    let lines = git.0.stdout.take().into_iter().flat_map(|out| BufReader::new(out).split(0));
    let objects: Option<Vec<_>> =
        lines.take(MAX_OBJECTS + 1).map(|line| parse(&line.ok()?)).collect();
    match objects {
        Some(objects) if objects.len() > MAX_OBJECTS => {
            Err(Error::input("the repository is over the limit of 1,000,000 files"))
        }
        Some(objects) if git.0.wait().is_ok_and(|status| status.success()) => Ok(objects),
        _ => Err(Error::runtime(format!("git cannot list the files of {commit}"))),
    }
}

fn git(dir: &Path) -> Command {
    let mut command = Command::new("git");
    for setting in SETTINGS {
        command.args(["-c", setting]);
    }
    for name in REPOSITORY_VARIABLES {
        command.env_remove(name);
    }
    if env::var_os("GIT_ALLOW_PROTOCOL").is_none() {
        command.env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file");
    }
    command.env("GIT_DIR", dir).env("GIT_NO_REPLACE_OBJECTS", "1").current_dir(dir);
    command.env("LANGUAGE", "en");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

/// Runs a command that prints little. What it says on the way is shown as progress, escaped,
/// since a server has a part in it.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let mut git = Running::start(command.stderr(Stdio::piped()))?;
    let (progress, mut said) = (ProgressBar::new_spinner(), Vec::new());
    for chunk in git.0.stderr.take().into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\r'))
    {
        let chunk = chunk.doing("read from git")?;
        for line in
            String::from_utf8_lossy(&chunk).lines().map(str::trim).filter(|line| !line.is_empty())
        {
            match line.contains("% (") {
                true => progress.set_message(format!("{:.70}", escape(line))),
                false if said.len() < 10 => said.push(format!("git: {line}")),
                false => {}
            }
        }
    }
    progress.finish_and_clear();
    let mut output = Vec::new();
    if let Some(mut stdout) = git.0.stdout.take() {
        stdout.read_to_end(&mut output).doing("read from git")?;
    }
    match git.0.wait().doing("wait for git")? {
        status if status.success() => Ok(output),
        status => Err(Error::runtime(format!("git ended with {status}")).details(said)),
    }
}

/// Ends with its owner, whichever way that returns.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).doing("run git").map_err(|e| e.help("install git"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
