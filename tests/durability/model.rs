//! Three parties write to one workspace in a random order: the commands of a whole session, a second
//! session, and a person. Sessions are killed and undone in between.
//!
//! Every write is a line of its own. In the end each must be in the workspace, or have been replaced
//! by someone who saw it, or be at a path that a message named.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Write,
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use fastrand::Rng;

use crate::{
    interactive::{Session, Shell},
    on_tmpfs,
    support::{Run, World},
};

const FILES: [&str; 5] = ["f", "g", "a/f", "a/g", "b/f"];
/// Only ever appended to, also through descriptors that stay open.
const LOGS: [&str; 2] = ["log-1", "log-2"];
/// Only ever overwritten whole, while a reader watches.
const WATCHED: &str = "watched";
const WATCHED_LINES: usize = 400;
/// Lists the workspace, with each file's bytes.
const DUMP: &str =
    "find . -name '.?*' -prune -o -type d -print -o -type f -exec grep -H -m 50 '' {} + | sort -u";

type Token = String;

struct Command {
    shell: Shell,
    session: usize,
    wrote: Vec<Token>,
    has_written: bool,
    /// Whether it has a log open on descriptor 7.
    has_log: bool,
}

struct Model<'w> {
    w: &'w World,
    random: Rng,
    has_git: bool,
    has_crashed: bool,
    /// The whole session, with its number among `sessions`.
    whole: Option<(Session, usize)>,
    sessions: Vec<String>,
    commands: Vec<Command>,
    persons_log: Option<File>,
    persons_commits: Vec<String>,
    tokens: u32,
    /// Each with the session that wrote it, or none for the person.
    acknowledged: BTreeMap<Token, Option<usize>>,
    /// Replaced by someone who saw them, refused by the gate, or undone.
    given_up: BTreeSet<Token>,
    /// A session's copy of such a line is the session's own.
    replaced_by_person: BTreeSet<Token>,
    messages: String,
    trace: Vec<String>,
    counts: BTreeMap<&'static str, u64>,
}

fn tokens_in(text: &str) -> impl Iterator<Item = Token> {
    text.lines().filter(|line| line.starts_with("w-")).map(str::to_owned)
}

fn tokens_under(path: &Path, found: &mut BTreeSet<Token>) {
    match fs::read_dir(path) {
        Ok(entries) => {
            let paths = entries.map(|entry| entry.unwrap().path());
            paths
                .filter(|path| !path.ends_with(".git"))
                .for_each(|path| tokens_under(&path, found));
        }
        Err(_) => {
            found.extend(tokens_in(&String::from_utf8_lossy(&fs::read(path).unwrap_or_default())))
        }
    }
}

impl Model<'_> {
    fn token(&mut self) -> Token {
        self.tokens += 1;
        format!("w-{:05}", self.tokens)
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    /// A script that prints what it is about to replace, and succeeds only if it wrote `token`.
    fn edit(&mut self, token: &str, is_person: bool) -> (String, bool) {
        let [file, other] = [(); 2].map(|()| self.random.choice(FILES).unwrap());
        let (log, folder) =
            (self.random.choice(LOGS).unwrap(), self.random.choice(["a", "b"]).unwrap());
        let show = |path: &str| format!("grep -rh '' {path} 2>/dev/null");
        let script = match self.random.u8(..if self.has_git { 16 } else { 14 }) {
            0..=2 => format!("echo {token} >> {file}"),
            3 => format!("echo {token} >> {log}"),
            4 => format!("{}; echo {token} > {file}", show(file)),
            5 => format!(
                "{}; [ ! -d {file} ] && echo {token} > {file}.new && mv {file}.new {file}",
                show(file)
            ),
            6 => return (format!("{}; rm -r {file}", show(file)), false),
            7 => return (format!("{}; mv -T {file} {other}", show(other)), false),
            8 => {
                format!("{}; rm -rf {file}; mkdir -p {file} && echo {token} > {file}/f", show(file))
            }
            9 => format!("{}; rm -rf {folder}; echo {token} > {folder}", show(folder)),
            10 => format!(
                "{}; rm -rf {folder}; mkdir {folder} && echo {token} > {folder}/f",
                show(folder)
            ),
            11 => return ("mv -T a swapped && mv -T b a && mv -T swapped b".to_owned(), false),
            12 | 13 if is_person => format!("echo {token} >> {file}"),
            12 if self.random.u8(..3) == 0 => return ("echo refused > denied".to_owned(), false),
            12 | 13 => {
                format!("head -1 {WATCHED}; yes {token} | head -{WATCHED_LINES} > {WATCHED}")
            }
            _ => {
                return (
                    format!(
                        "git add -A && git commit -q --allow-empty -m {token} && git rev-parse HEAD"
                    ),
                    false,
                );
            }
        };
        (script, true)
    }

    fn person_edits(&mut self) {
        let token = self.token();
        let (script, writes) = self.edit(&token, true);
        self.trace.push(format!("person: {script}"));
        let run = Run::of(self.w.program("sh").args(["-c", &script]));
        self.given_up.extend(tokens_in(&run.stdout));
        if run.status == 0 {
            self.replaced_by_person.extend(tokens_in(&run.stdout));
        }
        if run.status == 0 && writes {
            self.acknowledged.insert(token, None);
        } else if run.status == 0 && script.starts_with("git") {
            self.persons_commits.push(run.stdout.trim().to_owned());
        }
    }

    fn person_appends_through_an_open_file(&mut self) {
        let (token, path) = (self.token(), self.w.ws.join(LOGS[0]));
        self.trace.push(format!("person: {token} through an open {}", LOGS[0]));
        let log = self
            .persons_log
            .get_or_insert_with(|| File::options().append(true).open(path).unwrap());
        log.write_all(format!("{token}\n").as_bytes()).unwrap();
        self.acknowledged.insert(token, None);
        self.persons_log.take_if(|_| self.random.bool());
    }

    fn newest_session(&mut self) -> usize {
        let logs = fs::read_dir(self.w.state().join("logs")).unwrap();
        let mut ids =
            logs.map(|log| log.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned());
        let id = ids.find(|id| !self.sessions.contains(id)).unwrap();
        self.sessions.push(id);
        self.sessions.len() - 1
    }

    fn start_command(&mut self) {
        let (shell, session) = if self.random.u8(..4) == 0 {
            (self.w.exec_shell(), self.newest_session())
        } else {
            if self.whole.is_none() {
                self.whole = Some((self.w.session(), self.newest_session()));
            }
            let (whole, number) = self.whole.as_mut().unwrap();
            (whole.shell(), *number)
        };
        self.trace.push(format!("session {session} starts command {}", self.commands.len()));
        if self.commands.iter().any(|command| command.session == session) {
            self.count("commands that joined others");
        }
        self.commands.push(Command {
            shell,
            session,
            wrote: Vec::new(),
            has_written: false,
            has_log: false,
        });

        // With no write pending, every command of the session sees the workspace as it is.
        let mut own =
            Vec::from_iter(self.commands.iter_mut().filter(|command| command.session == session));
        if own.len() > 1 && own.iter().all(|command| !command.has_written) {
            let real = self.w.sh(DUMP);
            for command in &mut own {
                if let Some((_, view)) = command.shell.try_step(DUMP) {
                    assert_eq!(view, real, "the view differs");
                }
            }
            self.count("views compared");
        }
    }

    fn command_edits(&mut self, place: usize) {
        let token = self.token();
        let (mut script, mut writes) = self.edit(&token, false);
        let command = &mut self.commands[place];
        if self.random.u8(..6) == 0 {
            let open =
                if command.has_log { String::new() } else { format!("exec 7>> {}; ", LOGS[1]) };
            (script, writes, command.has_log) = (format!("{open}echo {token} >&7"), true, true);
        }
        self.trace.push(format!("command {place}: {script}"));
        command.has_written = true;
        let Some((is_done, printed)) = command.shell.try_step(&script) else { return };
        self.given_up.extend(tokens_in(&printed));
        if is_done && writes {
            command.wrote.push(token.clone());
            self.acknowledged.insert(token, Some(command.session));
        }
    }

    fn end_command(&mut self, place: usize) {
        let mut command = self.commands.remove(place);
        let racing = Vec::from_iter(
            (0..if self.random.u8(..5) == 0 { 12 } else { 0 }).map(|_| self.token()),
        );
        let (log, pause) =
            (self.w.ws.join(self.random.choice(LOGS).unwrap()), self.random.u64(..1500));
        command.shell.hang_up();
        for token in racing {
            let mut file = File::options().append(true).open(&log).unwrap();
            file.write_all(format!("{token}\n").as_bytes()).unwrap();
            drop(file);
            self.acknowledged.insert(token, None);
            thread::sleep(Duration::from_micros(pause));
        }
        let status = command.shell.finish();
        self.trace.push(format!("command {place} ends with {status:?}"));
        let was_ended = self.messages.contains("have been ended");
        assert!(
            command.has_written || status == Some(0) || was_ended,
            "a reader failed:\n{}",
            command.shell.transcript
        );
        match status {
            Some(0) => self.count("commands committed"),
            Some(77) => {
                self.given_up.extend(command.wrote);
                self.count("commands refused");
            }
            _ => self.count("conflicts"),
        }
        self.messages += &command.shell.transcript;
        // What it wrote together with a command that still runs may be pending.
        for other in self.commands.iter_mut().filter(|other| other.session == command.session) {
            other.has_written |= command.has_written && (status != Some(0) || other.has_written);
        }
    }

    /// At any moment of its commit, or before it has ended.
    fn kill(&mut self, place: usize) {
        let session = self.commands[place].session;
        self.trace.push(format!("session {session} is killed"));
        if self.random.u8(..4) > 0 {
            self.commands[place].shell.hang_up();
            thread::sleep(Duration::from_micros(self.random.u64(..12_000)));
        }
        match self.whole.take_if(|(_, number)| *number == session) {
            Some((mut whole, _)) => {
                whole.supervisor.kill().unwrap();
                self.messages += &whole.close();
            }
            None => self.commands[place].shell.supervisor.as_mut().unwrap().kill().unwrap(),
        }
        for mut command in
            Vec::from_iter(self.commands.extract_if(.., |command| command.session == session))
        {
            command.shell.finish();
            // Only a command that was to be refused may have its writes dropped.
            if command.shell.transcript.contains("refused") || self.was_refusing(session) {
                self.given_up.extend(command.wrote);
            }
            self.messages += &command.shell.transcript;
        }
        self.has_crashed = true;
        self.count("kills");
    }

    fn was_refusing(&self, session: usize) -> bool {
        let log = self.w.state().join(format!("logs/{}.jsonl", self.sessions[session]));
        fs::read_to_string(log).unwrap().contains(r#""decision":"deny""#)
    }

    fn close_whole_session(&mut self) {
        let Some(number) = self.whole.as_ref().map(|(_, number)| *number) else { return };
        while let Some(place) = self.commands.iter().position(|command| command.session == number) {
            self.end_command(place);
        }
        self.trace.push(format!("session {number} closes"));
        self.messages += &self.whole.take().unwrap().0.close();
    }

    /// It takes away nothing but the session's own lines.
    fn undo(&mut self, session: usize) {
        if self.whole.as_ref().is_some_and(|(_, number)| *number == session) {
            self.close_whole_session();
        }
        if self.commands.iter().any(|command| command.session == session) {
            return;
        }
        let id = self.sessions[session].clone();
        if std::mem::take(&mut self.has_crashed) {
            // It settles what the crash left, which the undo would otherwise seem to have done.
            self.skillrein(&["audit", "check", &id]);
        }
        let before = self.present();
        let skips = self.random.bool();
        let run = self.skillrein(
            &[&["undo", &id][..], if skips { &["--skip-edited"] } else { &[] }].concat(),
        );
        self.trace.push(format!("undo of session {session}: {}{}", run.stdout, run.stderr));
        assert!(run.status == 0 || !skips && run.stderr.contains("nothing was undone"), "{run:?}");
        self.count(if run.status == 0 { "undos" } else { "undos refused" });
        let mut after = self.present();
        self.w.named_in(&run.stdout).iter().for_each(|path| tokens_under(path, &mut after));
        for token in before.difference(&after) {
            let is_own = self.replaced_by_person.contains(token)
                || self.acknowledged.get(token).is_none_or(|by| *by == Some(session));
            assert!(run.status == 0 && is_own, "the undo took {token}");
            self.given_up.insert(token.clone());
        }
    }

    fn skillrein(&mut self, args: &[&str]) -> Run {
        let run = self.w.run(args);
        self.messages += &format!("{}{}", run.stdout, run.stderr);
        run
    }

    fn present(&self) -> BTreeSet<Token> {
        let mut found = BTreeSet::new();
        tokens_under(&self.w.ws, &mut found);
        found
    }

    fn step(&mut self) {
        let place = (!self.commands.is_empty()).then(|| self.random.usize(..self.commands.len()));
        match (self.random.u8(..40), place) {
            (0..=6, _) => self.person_edits(),
            (7..=8, _) => self.person_appends_through_an_open_file(),
            (9..=10, _) if !self.sessions.is_empty() => {
                let session = self.random.usize(..self.sessions.len());
                self.undo(session);
            }
            (11, Some(place)) => self.kill(place),
            (12..=24, Some(place)) => self.command_edits(place),
            (25..=32, Some(place)) => self.end_command(place),
            _ if self.commands.len() < 4 => self.start_command(),
            _ => {}
        }
    }

    fn play(&mut self) {
        (0..20).for_each(|_| self.step());
        while !self.commands.is_empty() {
            self.end_command(0);
        }
        self.close_whole_session();
        self.persons_log = None;
        if self.has_crashed {
            self.skillrein(&["audit", "check"]);
        }
        if let Some(session) = self.random.choice(0..self.sessions.len()) {
            self.undo(session);
        }

        let mut found = self.present();
        self.w.named_in(&self.messages).iter().for_each(|path| tokens_under(path, &mut found));
        let lost = Vec::from_iter(
            self.acknowledged
                .keys()
                .filter(|token| !found.contains(*token) && !self.given_up.contains(*token)),
        );
        assert!(lost.is_empty(), "lost: {lost:?}");
        assert!(!self.w.exists("denied"), "a refused write landed");
        *self.counts.entry("writes").or_default() += self.acknowledged.len() as u64;
        for commit in &self.persons_commits {
            self.w.sh(&format!("git merge-base --is-ancestor {commit} HEAD; git ls-tree -r {commit} | cut -d' ' -f3 | cut -f1 | xargs -n1 git cat-file -e"));
        }
    }
}

impl Drop for Model<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let running = String::from_iter(
                self.commands.iter().map(|command| command.shell.transcript.as_str()),
            );
            println!("{}\n\n{}{running}", self.trace.join("\n"), self.messages);
        }
    }
}

fn play(seed: u64) -> BTreeMap<&'static str, u64> {
    let (w, _dir) =
        if seed % 5 == 4 { on_tmpfs() } else { (World::new(), tempfile::tempdir().unwrap()) };
    for file in FILES.iter().chain(&LOGS) {
        w.write(file, "first\n");
    }
    let watched = w.write(WATCHED, "w-00000\n".repeat(WATCHED_LINES));
    w.deny("fs.write.irrev(denied)");
    let has_git = seed % 3 == 2;
    if has_git {
        w.init_git();
    }
    let mut model = Model {
        w: &w,
        random: Rng::with_seed(seed),
        has_git,
        has_crashed: false,
        whole: None,
        sessions: Vec::new(),
        commands: Vec::new(),
        persons_log: None,
        persons_commits: Vec::new(),
        tokens: 0,
        acknowledged: BTreeMap::new(),
        given_up: BTreeSet::new(),
        replaced_by_person: BTreeSet::new(),
        messages: String::new(),
        trace: vec![format!("seed {seed}")],
        counts: BTreeMap::new(),
    };
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let text = fs::read_to_string(&watched).expect("a reader found the file absent");
                assert!(
                    text.len() > 8 && text == text[..8].repeat(WATCHED_LINES),
                    "a reader found a part"
                );
                thread::sleep(Duration::from_millis(3));
            }
        });
        let _stop = SetOnDrop(&is_over);
        model.play();
    });
    std::mem::take(&mut model.counts)
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// `TEST_SEEDS=0..10000` makes it the whole endurance run.
#[test]
fn no_acknowledged_write_is_lost() {
    let seeds = std::env::var("TEST_SEEDS").unwrap_or("0..60".to_owned());
    let (first, end) = seeds
        .split_once("..")
        .map(|(a, b)| (a.parse().unwrap(), b.parse::<u64>().unwrap()))
        .unwrap();
    let (next, totals, failed) =
        (AtomicU64::new(first), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
                    .take_while(|seed| *seed < end)
                {
                    let Ok(counts) = std::panic::catch_unwind(|| play(seed)) else {
                        failed.lock().unwrap().push(seed);
                        continue;
                    };
                    counts.into_iter().for_each(|(what, count)| {
                        *totals.lock().unwrap().entry(what).or_insert(0) += count
                    });
                }
            });
        }
    });
    let totals = totals.into_inner().unwrap();
    println!("seeds {seeds}: {totals:?}");
    assert_eq!(failed.into_inner().unwrap(), [0_u64; 0]);
    for what in [
        "commands committed",
        "conflicts",
        "commands that joined others",
        "views compared",
        "kills",
        "undos",
    ] {
        assert!(end - first < 60 || totals.contains_key(what), "no seed had {what}");
    }
}
