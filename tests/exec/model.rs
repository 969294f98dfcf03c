//! Random file operations, staged and committed, against the same ones done directly.

use fastrand::Rng;

use crate::support::{Run, World, tree};

/// Runs each argument as a statement, and prints how each one ended.
pub const DRIVER: &str = "
import os, shutil, sys
def write(path, mode, text):
    with open(path, mode) as file: file.write(text)
for statement in sys.argv[1:]:
    try: exec(statement); print('ok')
    except OSError as error: print('failed')
";

pub fn path(random: &mut Rng) -> String {
    let names = (0..random.choice([1, 1, 2, 2, 3]).unwrap())
        .map(|_| random.choice(["a", "b", "c d"]).unwrap());
    Vec::from_iter(names).join("/")
}

pub fn statement(random: &mut Rng) -> String {
    let (p, q, text) = (path(random), path(random), random.u8(..4));
    match random.u8(..16) {
        0..=2 => format!("write('{p}', 'w', '{text}')"),
        3 => format!("write('{p}', 'a', '{text}')"),
        4..=6 => format!("os.makedirs('{p}')"),
        7 => format!("os.remove('{p}')"),
        8 => format!("shutil.rmtree('{p}')"),
        9..=11 => format!("os.rename('{p}', '{q}')"),
        12 => {
            format!("os.chmod('{p}', 0o{})", random.choice(["700", "755", "750", "711"]).unwrap())
        }
        13 => format!("os.symlink('{q}', '{p}')"),
        14 => format!("os.truncate('{p}', 0)"),
        _ => format!("shutil.rmtree('{p}'); os.makedirs('{p}/{q}')"),
    }
}

#[test]
fn staged_then_committed_equals_direct_and_undo_restores() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let [setup, work] =
            [30, 25].map(|n| Vec::from_iter((0..n).map(|_| statement(&mut random))));
        let (direct, staged) = (World::new(), World::new());
        let drive = |w: &World, statements| {
            Run::of(w.program("python3").args(["-Sc", DRIVER]).args(statements)).ok().stdout
        };
        drive(&direct, &setup);
        drive(&staged, &setup);
        let first = tree(&staged.ws);

        let outcomes =
            Run::of(staged.command(&["exec", "--", "python3", "-Sc", DRIVER]).args(&work))
                .ok()
                .stdout;
        assert_eq!(outcomes, drive(&direct, &work), "seed {seed}: {work:#?}");
        assert_eq!(tree(&staged.ws), tree(&direct.ws), "seed {seed}: {work:#?}");
        staged.run(&["audit", "check"]).ok();
        staged.run(&["undo"]).ok();
        assert_eq!(tree(&staged.ws), first, "seed {seed}: {work:#?}");
        staged.run(&["audit", "check"]).ok();
    }
}

#[test]
fn modes_that_shut_the_owner_out_commit_and_undo() {
    let setup = "mkdir -p ro/in shut/in tree/ro; for f in ro/in/f shut/in/f secret tree/ro/f; do echo old > $f; done
                 chmod 555 ro/in ro tree/ro; chmod 0 shut secret";
    for script in [
        "mkdir -p n/m; echo x > n/m/f; chmod 0 n/m/f n/m n",
        "chmod u+w ro/in; echo x > ro/in/g; rm ro/in/f; chmod 555 ro/in",
        "chmod -R u+rwx ro shut; rm -rf ro shut secret",
        "chmod 700 shut; echo x > shut/in/f; chmod 0 shut",
        "chmod 600 secret; echo x >> secret; chmod 444 secret",
        "python3 -c 'import os; os.rename(\"tree\", \"moved\"); os.rename(\"ro\", \"ro2\")'",
    ] {
        let (direct, staged) = (World::new(), World::new());
        direct.sh(&format!("{setup}\n{script}"));
        staged.sh(setup);
        let first = tree(&staged.ws);
        staged.exec(&[], script).ok();
        staged.audit_passes();
        assert_eq!(tree(&staged.ws), tree(&direct.ws), "{script}");
        staged.run(&["undo"]).ok();
        assert_eq!(tree(&staged.ws), first, "{script}");
    }
}
