//! Files that git holds only as Git LFS pointers.
//!
//! The person's `git-lfs` asks the server of the repository itself for them, which may send it on
//! to a storage host. It runs in a bare repository with no `HEAD`, so it never reads the
//! publisher's `.lfsconfig`, which could name any other server, transport or local folder.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::File,
    io::{self, Read, Seek, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use skillrein_core::{
    base::{Context, Error, Result, nofollow, text::abridge},
    model::Hash,
};
use url::Url;

use super::git::{Login, Repository, run};

/// The first line of a pointer, in each version of the format.
const VERSIONS: [&str; 2] =
    ["version https://git-lfs.github.com/spec/v1", "version https://hawser.github.com/spec/v1"];
const LARGEST_POINTER: usize = 1023;

/// A file that was extracted, and looks like a pointer.
pub struct Pointer {
    /// In its repository.
    path: PathBuf,
    blob: String,
    copy: PathBuf,
    text: String,
}

impl Pointer {
    pub fn parse(bytes: &[u8], path: &Path, blob: &str, copy: &Path) -> Option<Self> {
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= LARGEST_POINTER)?;
        VERSIONS.contains(&text.lines().next()?).then(|| Self {
            path: path.to_owned(),
            blob: blob.to_owned(),
            copy: copy.to_owned(),
            text: text.to_owned(),
        })
    }

    /// Its hash and size. Any further line is refused, since it names a program to run on the file.
    fn object(&self) -> Result<(Hash, u64)> {
        let object = match Vec::from_iter(self.text.split_whitespace().skip(2)).as_slice() {
            ["oid", oid, "size", size] => {
                oid.strip_prefix("sha256:").and_then(|hex| hex.parse().ok()).zip(size.parse().ok())
            }
            _ => None,
        };
        object.ok_or_else(|| {
            Error::check(format!(
                "{} is a damaged or extended Git LFS pointer",
                self.path.display()
            ))
            .help("ask its publisher to commit the file again, without Git LFS extensions")
        })
    }

    fn replace_from(&self, store: &Path) -> Result<()> {
        let (hash, size) = self.object()?;
        let name = hash.to_string();
        let folders = [0..2, 2..4].map(|range| name.get(range).unwrap_or_default());
        let stored = store.join(folders.join("/")).join(&name);
        let copy = || {
            let mut file =
                File::options().read(true).write(true).truncate(true).open(&self.copy)?;
            if size > 0 {
                io::copy(&mut nofollow::open_to_read(&stored)?.take(size), &mut file)?;
            }
            file.rewind()?;
            Hash::of_reader(&mut file)
        };
        if copy().at("get the Git LFS file", &self.path)? != (hash, size) {
            let path = self.path.display();
            return Err(Error::check(format!("Git LFS gave other bytes than {path} points to"))
                .help("ask its publisher to push the file again"));
        }
        Ok(())
    }
}

/// Puts the real files in the place of `pointers`, and returns how many there were.
pub fn fetch(repository: &Repository, mut pointers: Vec<Pointer>) -> Result<usize> {
    if !pointers.is_empty() {
        let tracked = tracked(repository, &pointers)?;
        pointers.retain(|pointer| tracked.contains(pointer.path.as_os_str().as_bytes()));
    }
    if pointers.is_empty() {
        return Ok(0);
    }
    pointers.iter().try_for_each(|pointer| pointer.object().map(drop))?;
    run(repository.git().args(["lfs", "version"])).map_err(|_| {
        Error::runtime("the skill keeps files in Git LFS, and git-lfs is not installed")
            .details(abridge(pointers.iter().map(|it| it.path.display().to_string()), 5))
            .help("install the package git-lfs, and run this again")
    })?;
    if repository.login == Login::Anonymous {
        // Unlike git, git-lfs has no way to drop a header that is set for all hosts.
        let headers = run(repository.git().args(["config", "--get-all", "http.extraHeader"]))?;
        if !headers.trim_ascii().is_empty() {
            let url = repository.url.display();
            return Err(Error::check(format!("git-lfs would send your http.extraHeader to {url}"))
                .help("set that header for its own host, as http.URL.extraHeader"));
        }
    }
    // A tree of these alone, so that they come in one batch and nothing else does.
    let entry = |(at, it): (usize, &Pointer)| format!("100644 blob {}\t{at}\n", it.blob);
    let entries = String::from_iter(pointers.iter().enumerate().map(entry));
    let tree = run(with_input(repository.git().arg("mktree"), entries.as_bytes())?)?;
    let mut remote = OsString::from("remote.origin.url=");
    // git-lfs reads a folder's path as a URL, in which `%` and `#` mean something else.
    let folder = Url::from_file_path(&repository.url).map(|url| OsString::from(url.as_str()));
    remote.push(folder.as_ref().unwrap_or(&repository.url));
    let mut command = repository.git();
    command.arg("-c").arg(remote).args([
        "-c",
        "lfs.storage=lfs",
        "-c",
        "lfs.fetchrecentalways=false",
    ]);
    command.args(["lfs", "fetch", "--include=", "--exclude=", "origin"]);
    run(command.arg(String::from_utf8_lossy(&tree).trim())).map_err(|e| {
        Error::runtime(format!("cannot fetch Git LFS files from {}", repository.url.display()))
            .details(e.details)
            .help(
                "only the repository's own server is asked, whatever .lfsconfig says; if the files \
                 are elsewhere, clone the repository with git-lfs and add that folder",
            )
    })?;
    let store = repository.dir.join("lfs/objects");
    pointers.iter().try_for_each(|pointer| pointer.replace_from(&store))?;
    Ok(pointers.len())
}

/// The paths that `.gitattributes` gives to Git LFS. As in a clone, any other stays as it is.
fn tracked(repository: &Repository, pointers: &[Pointer]) -> Result<HashSet<Vec<u8>>> {
    run(repository.git().args(["read-tree", &repository.commit.to_string()]))?;
    let paths = pointers.iter().flat_map(|it| [it.path.as_os_str().as_bytes(), b"\0"]);
    let mut command = repository.git();
    command.env("GIT_ATTR_NOSYSTEM", "1").args(["-c", "core.attributesFile=/dev/null"]);
    command.args(["check-attr", "--cached", "--stdin", "-z", "filter"]);
    let listed = with_input(&mut command, &Vec::from_iter(paths).concat())?.output();
    let listed = listed.doing("run git")?;
    if !listed.status.success() {
        return Err(Error::runtime("git cannot read the repository's .gitattributes"));
    }
    let fields = Vec::from_iter(listed.stdout.split(|byte| *byte == 0));
    let rows = fields.as_chunks().0.iter().filter(|[_, _, filter]| *filter == b"lfs");
    Ok(rows.map(|[path, ..]| path.to_vec()).collect())
}

fn with_input<'a>(command: &'a mut Command, input: &[u8]) -> Result<&'a mut Command> {
    let write = || {
        let mut file = tempfile::tempfile()?;
        file.write_all(input).and_then(|()| file.rewind()).map(|()| file)
    };
    Ok(command.stdin(write().doing("write to git")?))
}
