//! Compiles `src/stand_in` as a program of its own, which skillrein embeds.

use std::{env, error::Error, path::PathBuf, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/stand_in");
    let (rustc, target) = (env::var("RUSTC")?, env::var("TARGET")?);
    let program = PathBuf::from(env::var("OUT_DIR")?).join("stand-in");
    let linker = env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")).ok();
    let compile = |linking: &[&str]| {
        Command::new(&rustc)
            .args(["src/stand_in/program.rs", "--edition=2024", "--target", &target])
            .args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"])
            .args(linking)
            .args(&linker)
            .arg("-o")
            .arg(&program)
            .output()
    };
    // Linked statically it starts sooner, but not every system has a static C library. The build's
    // own flags come last: a cross build may need them to link, and most others would only slow it.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let flags = Vec::from_iter(flags.split('\x1f').filter(|flag| !flag.is_empty()));
    let mut complaint = Vec::new();
    for linking in [&["-Ctarget-feature=+crt-static"], [].as_slice(), &flags] {
        let output = compile(linking)?;
        if output.status.success() {
            return Ok(());
        }
        complaint = output.stderr;
    }
    Err(String::from_utf8_lossy(&complaint).into_owned().into())
}
