//! Getting a credential's value from where the person keeps it. No error quotes it.

use std::{
    env,
    ffi::OsString,
    path::Path,
    process::{Command, Stdio},
};

use skillrein_core::{
    base::{Error, Result, files, home::resolve},
    model::{
        credential::{SecretName, Source},
        logins,
    },
};

/// A shorter one could not be told from the rest of a response.
const SHORTEST: usize = 8;

/// PATH for the person's own programs. A command may have left one in the `workspace`.
pub(crate) fn safe_path(workspace: Option<&Path>) -> OsString {
    let is_safe = |dir: &Path| {
        dir.is_absolute() && workspace.is_none_or(|root| !resolve(dir).starts_with(root))
    };
    let path = env::var_os("PATH").unwrap_or_default();
    env::join_paths(env::split_paths(&path).filter(|dir| is_safe(dir))).unwrap_or_default()
}

pub fn read(name: &SecretName, source: &Source, workspace: Option<&Path>) -> Result<String> {
    let lacks = |why: &str| {
        Error::input(format!("the secret {name} cannot be had from {source}: {why}")).help(format!(
            "set it there, or name another source with `skillrein secret add {name}`"
        ))
    };
    let text = match source {
        Source::Variable => env::var(name.as_str()).map_err(|_| lacks("that is not set"))?,
        Source::File(path) => files::require_text(path).map_err(|error| lacks(&error.message))?,
        Source::Login => {
            logins::registry_token(name.as_str()).ok_or_else(|| lacks("it has none stored"))?
        }
        Source::Command(line) => {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", line]).current_dir("/").env("PATH", safe_path(workspace));
            let output = shell.stdin(Stdio::null()).output().map_err(|e| lacks(&e.to_string()))?;
            if !output.status.success() {
                return Err(lacks(&format!("it failed ({})", output.status)));
            }
            files::decode_lossy(&output.stdout)
        }
    };
    let value = text.trim();
    if value.len() < SHORTEST || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(lacks("it must be one word of at least 8 ASCII characters"));
    }
    Ok(value.to_owned())
}
