//! Finding a harness, and asking it about itself once for each installation.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::fs::{Access, access};
use skillrein_core::{
    base::{
        Context, Error, Result,
        files::{self, Lock},
        home::{Home, resolve},
        stamp::Stamp,
    },
    model::Hash,
};

pub fn find(name: &OsStr) -> Result<PathBuf> {
    let folders = match Path::new(name).file_name() == Some(name) {
        true => env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
        false => vec![PathBuf::new()],
    };
    let mut paths = folders.into_iter().filter_map(|dir| std::path::absolute(dir.join(name)).ok());
    paths.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok()).ok_or_else(|| {
        Error::input(format!("{} was not found", name.display()))
            .help("install it, or give its path")
    })
}

/// The npm packages that a program is among, or its Python environment, or else the program alone.
pub fn installation(program: &Path) -> PathBuf {
    let real = resolve(program);
    let packages = real.ancestors().find(|up| up.ends_with("node_modules"));
    let environment = real.ancestors().nth(2).filter(|up| up.join("pyvenv.cfg").is_file());
    packages.or(environment).unwrap_or(&real).to_owned()
}

/// Some take seconds to answer, so the answer is kept until the program changes. `ask` gets an empty
/// folder, which is kept with it and returned.
pub fn remembered(
    home: &Home,
    program: &Path,
    question: &str,
    ask: impl FnOnce(&Path) -> Result<String>,
) -> Result<(String, PathBuf)> {
    let stamp = rustix::fs::stat(program).map(|stat| Stamp::of(&stat)).ok();
    let (program, release) = (resolve(program), env!("CARGO_PKG_VERSION"));
    let key = Hash::of(format!("{program:?} {stamp:?} {question} {release}"));
    let dir = home.state.join("harnesses").join(format!("{key:.32}"));
    files::private_dir(&dir)?;
    let (_lock, answer, folder) =
        (Lock::exclusive(&dir.join("lock"))?, dir.join("answer"), dir.join("files"));
    let answer = fs::read_to_string(&answer).or_else(|_| {
        files::remove_tree(&folder).and_then(|()| files::private_dir(&folder))?;
        let text = ask(&folder)?;
        files::replace(&answer, text.as_bytes(), 0o600).map(|()| text)
    });
    Ok((answer?, folder))
}

/// The names of the skills that are part of a harness's program.
pub fn built_in_skills(
    home: &Home,
    program: &Path,
    ask: impl FnOnce(&mut Command, &Path) -> Result<Vec<String>>,
) -> Result<Vec<String>> {
    let (names, _) = remembered(home, program, "built-in skills", |empty| {
        Ok(ask(Command::new(program).current_dir("/"), empty)?.join("\n"))
    })?;
    Ok(names.lines().map(str::to_owned).collect())
}

/// What a program prints when it is given this `input`.
pub fn output(command: &mut Command, input: &str) -> Result<String> {
    // A file, since some end before a pipe has taken all that they print.
    let run = |command: &mut Command| {
        let mut printed = tempfile::tempfile()?;
        command.stdin(Stdio::piped()).stdout(printed.try_clone()?).stderr(Stdio::null());
        let mut child = command.spawn()?;
        child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes())).transpose()?;
        let status = child.wait()?;
        if !status.success() {
            return Err(io::Error::other(status.to_string()));
        }
        printed.rewind().and_then(|()| io::read_to_string(printed))
    };
    run(command).doing("ask the harness about its own skills")
}

pub fn version(home: &Home, program: &Path) -> String {
    let ask = |_: &Path| {
        let output =
            Command::new(program).arg("--version").current_dir("/").stdin(Stdio::null()).output();
        let text = String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default())
            .into_owned();
        let mut words = text.split_whitespace();
        Ok(words
            .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
            .unwrap_or("unknown")
            .to_owned())
    };
    remembered(home, program, "version", ask)
        .map_or_else(|_| "unknown".to_owned(), |(version, _)| version)
}
