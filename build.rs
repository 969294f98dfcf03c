//! Compiles `src/sandbox/stand_in` as a program of its own, which skillrein embeds.

use std::{env, error::Error, path::PathBuf, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/sandbox/stand_in");
    let (rustc, target) = (env::var("RUSTC")?, env::var("TARGET")?);
    let program = PathBuf::from(env::var("OUT_DIR")?).join("stand-in");
    let linker = env::var("RUSTC_LINKER").map(|it| format!("-Clinker={it}")).ok();
    let compile = |linking: &[&str]| {
        Command::new(&rustc)
            .args(["src/sandbox/stand_in/program.rs", "--edition=2024", "--target", &target])
            .args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"])
            .args(linking)
            .args(&linker)
            .arg("-o")
            .arg(&program)
            .output()
    };
    // Linked statically it starts sooner, but not every system has a static C library.
    if compile(&["-Ctarget-feature=+crt-static"])?.status.success() {
        return Ok(());
    }
    let output = compile(&[])?;
    if output.status.success() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&output.stderr).into_owned().into())
}
