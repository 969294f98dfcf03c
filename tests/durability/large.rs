//! Huge files, and very many.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::fs::{FileExt, MetadataExt},
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    on_tmpfs,
    support::{Run, World, bin},
};

const TERABYTE: u64 = 1 << 40;

#[test]
fn a_sparse_terabyte_is_changed_and_undone_and_keeps_its_holes() {
    for (w, _dir) in [(World::new(), tempfile::tempdir().unwrap()), on_tmpfs()] {
        let path = w.ws.join("s");
        let state = || fs::metadata(&path).map(|meta| (meta.len(), meta.blocks() < 20_000)).ok();
        w.sh("echo start > s; truncate -s 1T s");
        w.exec("echo end >> s").ok();
        assert_eq!(state(), Some((TERABYTE + 4, true)));
        w.audit_passes();
        let appended = w.last_session();

        w.exec("rm s").ok();
        assert_eq!(state(), None);
        w.run(&["undo"]).ok();
        let write_in_a_hole = |byte| {
            File::options()
                .write(true)
                .open(&path)
                .unwrap()
                .write_all_at(&[byte], TERABYTE / 2)
                .unwrap()
        };
        write_in_a_hole(1);
        w.run(&["undo", &appended]).exits(1).says("s was edited since");
        write_in_a_hole(0);
        w.run(&["undo", &appended]).ok();
        assert_eq!((state(), w.sh("head -c 6 s")), (Some((TERABYTE, true)), "start\n".to_owned()));
    }
}

#[test]
fn long_work_shows_progress_and_a_signal_stops_it() {
    for signal in [Signal::TERM, Signal::INT] {
        let w = World::new();
        // Each is just small enough to be read whole: some minutes of work, and no space.
        w.sh("seq 500 | xargs truncate -s 1G");
        let mut child =
            w.exec_command("rm *; echo work > made").stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        stderr.read_line(&mut said).unwrap();
        assert!(said.starts_with("skillrein: reading the command's writes: "), "{said}");
        kill_process(Pid::from_child(&child), signal).unwrap();
        stderr.read_to_string(&mut said).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(125));
        assert!(said.contains("was interrupted. Nothing was written."), "{said}");
        assert_eq!(
            (w.sh("ls | wc -l"), w.read(w.named_in(&said)[0].join("made"))),
            ("500\n".to_owned(), "work\n".to_owned())
        );
        w.audit_passes();
    }
}

/// `scripts/bench exec` measures 200,000 files.
#[test]
fn undoing_a_large_rename_needs_little_memory_for_each_file() {
    const FILES: u64 = 12_000;
    let peak_bytes = |files: u64| {
        let w = World::new();
        (0..files).for_each(|n| drop(w.write(format!("d/{}/{n}", n % 100), n.to_string())));
        w.exec("mv d e").ok();
        let measure = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
        let kilobytes =
            Run::of(w.program("python3").args(["-c", measure]).arg(bin()).arg("undo")).ok().stdout;
        assert_eq!(w.sh("ls; find d -type f | wc -l"), format!("d\n{files}\n"));
        w.audit_passes();
        kilobytes.trim().parse::<u64>().unwrap() * 1024
    };
    let each = peak_bytes(FILES).saturating_sub(peak_bytes(10)) / FILES;
    assert!(each < 2200, "{each} bytes for each file");
}
