//! `skillrein fleet key`.

use std::{fs, path::PathBuf};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use skillrein_core::base::{Context, Error, Result, files, text::say};
use skillrein_guardian::{server::previous, wire};

use crate::cli::{Exit, SUCCESS};

#[derive(clap::Args)]
pub struct Args {
    /// For `serve --keys DIR`, this is DIR/ID.key
    file: PathBuf,
    /// Replace the secret in FILE. The old one works on, until you delete FILE.previous
    #[arg(long)]
    rotate: bool,
}

pub fn run(Args { file, rotate }: &Args) -> Result<Exit> {
    let old = previous(file);
    match (file.exists(), rotate) {
        (true, false) => {
            return Err(Error::input(format!("{} exists", file.display()))
                .help("to replace it, add --rotate"));
        }
        (true, true) if old.exists() => {
            return Err(Error::input(format!("{} is still in use", old.display()))
                .help("delete it once its client has the newer secret, then rotate again"));
        }
        (true, true) => files::replace(&old, &fs::read(file).at("read", file)?, 0o600)?,
        (false, true) => {
            return Err(Error::input(format!("{} does not exist", file.display()))
                .help("leave out --rotate"));
        }
        (false, false) => files::private_dir(files::parent(file))?,
    }
    let secret = format!("{}\n", STANDARD.encode(wire::random::<32>()?));
    files::replace(file, secret.as_bytes(), 0o600)?;
    say!("wrote a new secret to {}: give its client a copy", file.display());
    if *rotate {
        say!("then delete {}, and the old secret stops working", old.display());
    }
    Ok(SUCCESS)
}
