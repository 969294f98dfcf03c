//! Random operations through the mount, against the same ones on a plain folder.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink},
    path::Path,
};

use fastrand::Rng;

use crate::{
    rig::{eventually, list},
    support::{World, tree},
};

fn path(random: &mut Rng) -> String {
    let depth = random.choice([1, 1, 1, 2, 2, 3]).unwrap();
    Vec::from_iter((0..depth).map(|_| random.choice(["a", "b", "c d", "e"]).unwrap())).join("/")
}

/// Does the operation that `random` picks, and says what it was and what came of it.
fn operate(root: &Path, mut random: Rng) -> String {
    let (one, other, kind) = (path(&mut random), path(&mut random), random.u8(..22));
    let (p, q) = (root.join(&one), root.join(&other));
    let text = random.alphabetic().to_string().repeat(random.choice([0, 1, 7, 5000]).unwrap());
    let done = |result: io::Result<()>| result.map(|()| String::new());
    let sum = |bytes: &[u8]| {
        format!(
            "{} {}",
            bytes.len(),
            bytes.iter().fold(0_u32, |sum, it| sum.wrapping_mul(31).wrapping_add((*it).into()))
        )
    };
    let mut options = File::options();
    let outcome = match kind {
        0..=2 => done(fs::write(&p, text)),
        3 => done(options.append(true).open(&p).and_then(|mut it| it.write_all(text.as_bytes()))),
        4 => done(options.write(true).open(&p).and_then(|it| it.write_all_at(b"at", 9))),
        5 => done(options.write(true).open(&p).and_then(|it| it.set_len(random.u64(..20)))),
        6 => done(File::create_new(&p).map(drop)),
        7..=9 => done(fs::create_dir(&p)),
        10 => done(fs::remove_file(&p)),
        11 => done(fs::remove_dir(&p)),
        12 => done(fs::remove_dir_all(&p)),
        13..=14 => done(fs::rename(&p, &q)),
        // A name that no folder has: moved anywhere, the link stays inside and makes no loop.
        15 => done(symlink("SKILL.md", &p)),
        16 => done(fs::set_permissions(
            &p,
            fs::Permissions::from_mode(random.choice([0o700, 0o755]).unwrap()),
        )),
        17 => options.read(true).write(true).open(&p).and_then(|mut it| {
            let mut bytes = Vec::new();
            it.seek(io::SeekFrom::End(0)).and_then(|_| it.write_all(b"both"))?;
            it.rewind().and_then(|()| it.read_to_end(&mut bytes)).map(|_| sum(&bytes))
        }),
        18 => fs::read_dir(&p).map(|_| format!("{:?}", list(&p))),
        19 => p
            .symlink_metadata()
            .map(|it| format!("{:o} {}", it.mode(), if it.is_dir() { 0 } else { it.len() })),
        _ => fs::read(&p).map(|it| sum(&it)),
    };
    format!("{kind} {one} {other}: {:?}", outcome.map_err(|e| e.kind()))
}

#[test]
fn random_operations_match_a_plain_folder() {
    let seeds = std::env::var("TEST_SEEDS").map_or(3, |it| it.parse().unwrap());
    for seed in 0..seeds {
        let w = World::new();
        let live = w.skill("s", &[("a/b", "one"), ("b", "two")]);
        w.sh("cp -a ../skills/s plain");
        let m = w.mount_scripted(&[]);
        let (plain, mounted, mut random) = (w.ws.join("plain"), m.path("s"), Rng::with_seed(seed));
        for step in 0..400 {
            let choices = random.fork();
            let expected = operate(&plain, choices.clone());
            assert_eq!(operate(&mounted, choices), expected, "seed {seed}, step {step}");
            if step % 100 == 99 {
                assert_eq!(tree(&mounted), tree(&plain), "seed {seed}, step {step}");
                assert_eq!(tree(Path::new(&live)), tree(&plain), "seed {seed}, step {step}");
                // And some behind it, which the mount must come to show.
                for _ in 0..10 {
                    let choices = random.fork();
                    assert_eq!(
                        operate(Path::new(&live), choices.clone()),
                        operate(&plain, choices)
                    );
                }
                for root in [&plain, Path::new(&live)] {
                    fs::write(root.join("step"), step.to_string()).unwrap();
                }
                m.comes_to_show("s/step", &step.to_string());
                let same = format!("diff -r --no-dereference s {}", plain.display());
                eventually("the mount follows", || m.sh(&same).status == 0);
            }
        }
    }
}
