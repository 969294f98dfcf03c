//! Skills with files in Git LFS, through the real git-lfs.

use std::path::Path;

use crate::{
    fixtures::{PDF, Repository},
    layouts::{HOST, hosting},
    support::{Run, World, tree},
    transports::Server,
};

const MODEL: &str = "skills/pdf/my model.bin";

fn with_lfs() -> String {
    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tools/debian/usr/bin");
    assert!(tools.join("git-lfs").exists(), "git-lfs is not installed: run scripts/test");
    format!("{}:/usr/bin:/bin", tools.display())
}

fn run(w: &World, args: &[&str]) -> Run {
    Run::of(w.command(args).env("PATH", with_lfs()))
}

/// Commits what `script` changes, with each `.bin` file in Git LFS.
fn publish(repository: &Repository, script: &str) {
    let path = with_lfs();
    repository
        .commit(&format!("PATH={path}; git lfs install --local; git lfs track '*.bin'; {script}"));
}

fn published() -> Repository {
    let repository = Repository::new();
    publish(
        &repository,
        &format!("echo weights > '{MODEL}'; chmod +x '{MODEL}'; echo other > other.bin"),
    );
    repository
}

fn model(w: &World) -> String {
    w.read(format!("{PDF}/my model.bin"))
}

#[test]
fn add_sync_and_update_fetch_the_real_bytes_whatever_lfsconfig_says() {
    let (w, repository) = (World::new(), published());
    // No attribute gives this one to Git LFS, and the object of other.bin is no part of the skill.
    publish(&repository, "git show HEAD:other.bin > skills/pdf/example.txt
        git config -f .lfsconfig lfs.url file://$PWD/nowhere; git config -f .lfsconfig lfs.fetchexclude '*'");
    let (_server, port) = Server::start(&repository, &[]);
    let url = format!("http://127.0.0.1:{port}/.git");
    repository.sh("git update-server-info; rm $(grep -rl other .git/lfs/objects)");
    run(&w, &["add", &url, "--yes"]).ok().says("1 file came from Git LFS");
    assert_eq!(model(&w), "weights\n");
    assert!(w.read(format!("{PDF}/example.txt")).starts_with("version https://git-lfs"));
    let digest = |dir: &str| w.run(&["digest", dir]).ok().stdout;
    assert_eq!(digest(PDF), digest(repository.dir.join("skills/pdf").to_str().unwrap()));

    publish(&repository, &format!("echo newer > '{MODEL}'"));
    repository.sh("git update-server-info");
    let mate = w.teammate();
    mate.sh("git config --global lfs.fetchexclude '*'; git config --global lfs.storage ~/mine");
    run(&mate, &["sync"]).ok();
    assert_eq!(model(&mate), "weights\n");
    run(&mate, &["update", "--yes"]).ok();
    assert_eq!(model(&mate), "newer\n");
    mate.run(&["verify"]).ok();
}

#[test]
fn a_local_repository_may_have_any_name() {
    let (w, repository) = (World::new(), published());
    repository.sh("cp -a . '../C# 100%41'");
    run(&w, &["add", &format!("{}/../C# 100%41", repository.dir.display()), "--yes"]).ok();
    assert_eq!(model(&w), "weights\n");
}

#[test]
fn a_submodule_on_another_host_gets_no_header_that_is_set_for_all() {
    let (w, outer, inner) = (World::new(), Repository::new(), published());
    outer.sh(&format!(
        "git config -f .gitmodules submodule.v.path skills/pdf/v; git config -f .gitmodules submodule.v.url {HOST}/published
         git add .; git update-index --add --cacheinfo 160000,$(git -C {} rev-parse HEAD),skills/pdf/v
         git commit -qm c", inner.dir.display()
    ));
    hosting(&w, &inner);
    w.sh("git config --global http.extraHeader 'X-Token: mine'");
    run(&w, &["add", &outer.url(), "--yes"]).exits(1).says("would send your http.extraHeader");
    w.sh("git config --global --unset http.extraHeader");
    run(&w, &["add", &outer.url(), "--yes"]).ok();
    assert_eq!(w.read(format!("{PDF}/v/{MODEL}")), "weights\n");
}

#[test]
fn a_file_that_cannot_be_had_installs_nothing() {
    let (w, repository) = (World::new(), published());
    let add = ["add", &repository.url(), "--yes"];
    w.sh("mkdir ~/bin; ln -s $(command -v git) $(command -v setsid) ~/bin");
    let without = Run::of(w.command(&add).env("PATH", w.home.join("bin")));
    without.fails().says("git-lfs is not installed").says(MODEL);
    repository.sh("echo changed > $(grep -rl weights .git/lfs/objects)");
    run(&w, &add).fails().says("Git LFS");
    repository.sh("rm -r .git/lfs/objects");
    run(&w, &add).fails().says("cannot fetch Git LFS files");
    repository.sh(&format!(
        "PATH={}; blob=$(git show 'HEAD:{MODEL}' | sed '1a ext-0-x sha256:{:064}' | git hash-object -w --stdin)
         git update-index --cacheinfo 100644 $blob '{MODEL}'
         git update-ref HEAD $(git commit-tree -m c $(git write-tree))", with_lfs(), 0
    ));
    run(&w, &add).exits(1).says("extended Git LFS pointer");
    assert!(tree(&w.ws).is_empty());
}

#[test]
fn a_lock_that_pins_pointers_and_no_submodule_still_syncs() {
    let (w, repository) = (World::new(), published());
    let commit = |script: &str| {
        repository
            .sh(&format!("PATH={}; {script}; git commit -qm c; git rev-parse HEAD", with_lfs()))
    };
    // Without these two files, the skill is installed as 0.1.0 installed it with them.
    let gitlink =
        "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD~),skills/pdf/vendor";
    let bare = commit(&format!("{gitlink}; git rm -q --cached .gitattributes"));
    w.add(&repository.url(), &[]).ok();
    let whole = commit(
        "git config -f .gitmodules submodule.v.path skills/pdf/vendor; git config -f .gitmodules submodule.v.url ../v
         git add .gitattributes .gitmodules",
    );
    w.write("skillrein.lock", w.lock().replace(&bare, &whole));
    let mate = w.teammate();
    mate.run(&["sync"]).ok();
    mate.run(&["verify"]).ok();
    assert!(model(&mate).starts_with("version https://git-lfs"));

    repository.sh("git clone -qn . skills/pdf/vendor");
    run(&mate, &["update", "--yes"]).ok().says("vendor is a submodule");
    assert_eq!(model(&mate), "weights\n");
    assert!(mate.exists(format!("{PDF}/vendor/skills/pdf/guide.txt")));
}
