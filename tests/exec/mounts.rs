//! A workspace with mounts inside.

use crate::support::{Run, World, bin};

/// A writable mount, a deeper one, a read-only one and a mounted file, among a repository's files.
const SET_UP: &str = r#"
    mkdir -p 'my data' deep/er/cache deep/side shelf src/sub dist old empty ../shelf
    mount -t tmpfs none 'my data'; mount -t tmpfs none deep/er/cache
    for f in top 'my data/a' 'my data/b' deep/file deep/side/c deep/er/cache/d src/e src/sub/f dist/g old/h ../shelf/i ../single
    do echo "$f" > "$f"; done
    ln -s top link; touch single; mount --bind ../single single; mount --bind -o ro ../shelf shelf
    git init -q; git add top src old; git -c user.name=T -c user.email=t@example.test commit -qm first
    state() { find . -path ./.git -prune -o -printf '%p %y %m %l\n' | sort; grep -r --exclude-dir=.git . . | sort; git status -s; }
"#;

/// `$0` is skillrein.
fn with_mounts(w: &World, script: &str) -> Run {
    let script = format!("{SET_UP}\n{script}");
    Run::of(w.program("unshare").args(["-Urm", "sh", "-ec", &script]).arg(bin()))
}

#[test]
fn a_command_leaves_what_it_would_outside_and_that_can_be_undone() {
    let work = r#"set -e
        rename() { python3 -c "import os, sys; os.rename(*sys.argv[1:])" "$@" 2>/dev/null; }
        cat single shelf/i link; if touch shelf/new 2>/dev/null; then echo writable; fi
        echo more >> top; echo more >> "my data/a"; rm "my data/b"; mkdir -p deep/er/cache/new fresh
        mv deep/file deep/er/cache/new; chmod 700 deep/side
        (cd src/sub; git mv f ../../fresh; git status -s -uno); git mv old older
        rename src/sub deep/side/sub; rename deep/side empty
        rename top "my data/top" || echo another file system
        rmdir src 2>/dev/null || echo not empty
        rm -r dist; mkdir dist; echo built > dist/new
    "#;
    let run = |script: &str| {
        let w = World::new();
        w.write("../work", work);
        with_mounts(&w, script).ok().stdout
    };
    let gated = run(r#"state > ../before; "$0" exec -- sh -c "$(cat ../work)"; state
        "$0" audit check >&2; "$0" undo >&2; state | diff ../before - >&2"#);
    assert_eq!(gated, run("sh ../work; state"));
    assert!(gated.contains("another file system") && gated.contains("./empty/sub d"), "{gated}");
}

#[test]
fn writes_to_a_mount_are_gated_with_the_rest() {
    let w = World::new();
    let skill = w.skill("tidy", &[]);
    w.approve(&skill, &["fs.write.irrev(src/**)"]);
    let script = format!(
        r#"echo KEY=LiveValue7731 | tee .env > 'my data/.env'; state > ../before
        "$0" exec --skill {skill} -- sh -c 'cat .env my*/.env; rm src/e "my data/a"' || echo "status $?"
        state | diff ../before -"#
    );
    with_mounts(&w, &script)
        .ok()
        .says("status 77")
        .says("my data/a")
        .says("KEY=")
        .omits("LiveValue7731");
}
