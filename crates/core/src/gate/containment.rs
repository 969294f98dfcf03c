//! Whether some capabilities allow nothing that others do not.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    iter,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use super::{Call, Guard, Matcher, Places, Target, dependency_folder};
use crate::model::{
    AgentFiles, Capability, Endpoint, HttpRequest, Kind, Scope,
    credential::{GIT_GRANT, SECRET_GRANT},
    language::{self, FRESH, MAX_STEPS, Pattern, SMT_PRELUDE, Segment, TooComplex, Word},
    secret_file::SecretFormat,
};

/// The claim that every call which `inner` covers is one that `outer` covers.
#[derive(Clone, Debug)]
pub struct Obligation {
    pub claim: &'static str,
    pub inner: Vec<Matcher>,
    pub outer: Vec<Matcher>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Breach {
    /// The gate's own matcher finds this call in `inner`, and not in `outer`.
    Counterexample(Box<Call>),
    /// Containment was not shown for this capability, and no call can be named.
    Undecided(Box<Capability>),
}

impl Breach {
    pub fn describe(&self, places: &Places) -> String {
        match self {
            Self::Counterexample(call) => places.spell_call(call),
            Self::Undecided(capability) => format!(
                "{:.80}, which cannot be compared within the limit of {MAX_STEPS} steps",
                capability.to_string()
            ),
        }
    }
}

impl Obligation {
    pub fn check(&self) -> Result<(), Breach> {
        let (mut steps, mut outer) = (MAX_STEPS, None);
        for inner in &self.inner {
            // Nearly all are a grant itself, or a path under one. These need no automaton.
            let is_plain = |outer: &Matcher| match (&outer.paths, &inner.paths) {
                (Some(own), Some(theirs)) => {
                    outer.capability.kind().includes(inner.capability.kind())
                        && (own == theirs || own.matches(&theirs.base))
                }
                _ => outer.capability == inner.capability,
            };
            if !self.outer.iter().any(is_plain) {
                let patterns = outer.get_or_insert_with(|| union(&self.outer));
                find_escape(inner, &self.outer, patterns, &mut steps)?;
            }
        }
        Ok(())
    }

    /// A script in SMT-LIB that answers `unsat` for each obligation that holds.
    pub fn smt(obligations: &[Self]) -> String {
        let one = |Self { claim, inner, outer }: &Self| {
            let [inner, outer] = [inner, outer].map(|all| language::smt(&union(all)));
            format!(
                "\n; {claim}\n(push 1)\n(assert (str.in_re call {inner}))\n\
                 (assert (not (str.in_re call {outer})))\n(check-sat)\n(pop 1)\n"
            )
        };
        let head = "; Each check asks for a call that breaks a claim, so `unsat` means that it holds.\n\
            ; A call is /KIND/TARGET, and one of the network /net.egress/SIDE/HOST/PORT[/METHOD/PATH].\n";
        format!("{head}{SMT_PRELUDE}{}", String::from_iter(obligations.iter().map(one)))
    }
}

impl Matcher {
    /// One call that it covers, of its own kind.
    pub fn example(&self) -> Option<Call> {
        match find_escape(self, &[], &[], &mut MAX_STEPS.clone()) {
            Err(Breach::Counterexample(call)) => Some(*call),
            _ => None,
        }
    }

    fn patterns(&self) -> Vec<Pattern> {
        let own = self.capability.kind();
        let targets = match self.capability.scope() {
            Scope::Paths(_) => Vec::from_iter(self.paths.iter().map(|glob| glob.segments())),
            Scope::Hosts(hosts) => {
                vec![[hosts.segments(hosts.port()), vec![Segment::Any]].concat()]
            }
            Scope::Requests(requests) => requests.segments(),
            Scope::Names(names) => vec![vec![Segment::Name(names.as_str().to_owned())]],
            Scope::HostProgram(name) => return vec![["host", name].map(Segment::literal).into()],
            Scope::Budget { token, amount } => {
                vec![vec![Segment::literal(token), Segment::UpTo(*amount)]]
            }
        };
        let implied = Kind::ALL.into_iter().filter(|kind| *kind != own && own.includes(*kind));
        let with_targets = |kind: Kind| {
            let whole =
                move |target: &Pattern| iter::once(Segment::literal(kind)).chain(target.clone());
            targets.iter().map(whole).map(language::pattern)
        };
        iter::once(own).chain(implied).flat_map(with_targets).collect()
    }

    /// The call of its own that it spells out, if only such a grant covers that call.
    pub fn named_call(&self) -> Option<Call> {
        let kind = self.capability.kind();
        let (target, guard) = match (self.capability.scope(), &self.paths) {
            (_, Some(glob)) if glob.names(&glob.base) => {
                let is_install = kind == Kind::FsWriteIrrev
                    && dependency_folder(&glob.base.join("_"))
                        .or(dependency_folder(&glob.base))
                        .is_some();
                let guard = match SecretFormat::of(&glob.base) {
                    Some(_) => Guard::SecretFile,
                    None => is_install.then_some(Guard::Install)?,
                };
                (Target::Path(glob.base.clone()), guard)
            }
            (Scope::Names(names), _) if kind == Kind::ToolInvoke => {
                let name = names.as_str();
                let is_personal =
                    [SECRET_GRANT, GIT_GRANT, "env:"].iter().any(|it| name.starts_with(it));
                (is_personal && !name.contains('*')).then_some(())?;
                (Target::Name(name.to_owned()), Guard::Credential)
            }
            _ => return None,
        };
        Some(Call { kind, target, guard })
    }
}

fn union(matchers: &[Matcher]) -> Vec<Pattern> {
    let mut seen = HashSet::new();
    matchers.iter().flat_map(Matcher::patterns).filter(|it| seen.insert(it.clone())).collect()
}

/// `patterns` are those of `outer`.
fn find_escape(
    inner: &Matcher,
    outer: &[Matcher],
    patterns: &[Pattern],
    steps: &mut usize,
) -> Result<(), Breach> {
    let undecided = || Breach::Undecided(inner.capability.clone().into());
    for pattern in inner.patterns() {
        let found =
            language::escape(&pattern, patterns, steps).map_err(|TooComplex| undecided())?;
        let Some(word) = found else { continue };
        // Ordinary text takes the place of what the wildcards matched, if no other pattern has it.
        let fillers = ["example", "other", "x", "q7", "z-9"].into_iter();
        let ports = fillers.flat_map(|it| ["443", "8443", "54321"].map(|port| (it, port)));
        let all =
            ports.flat_map(|(it, port)| ["POST", "PATCH", "QUERY"].map(|verb| [it, port, verb]));
        let is_confirmed =
            |call: &Call| inner.allows(call) && !outer.iter().any(|it| it.allows(call));
        let call = all.filter_map(|fillers| call_of(&word, fillers)).find(is_confirmed);
        return Err(call.map(Box::new).map_or_else(undecided, Breach::Counterexample));
    }
    Ok(())
}

fn call_of(word: &Word, [name, port, method]: [&str; 3]) -> Option<Call> {
    let fill = |segment: &[u8], filler: &str| {
        Vec::from_iter(segment.split(|byte| *byte == FRESH)).join(filler.as_bytes())
    };
    let text = |segment: &[u8], filler: &str| String::from_utf8(fill(segment, filler)).ok();
    let (kind, rest) = word.split_first()?;
    let Ok(kind) = text(kind, "")?.parse() else {
        return Some(Call::on_host(text(rest.first()?, "")?));
    };
    let target = match (kind, rest) {
        (Kind::FsRead | Kind::FsWriteRev | Kind::FsWriteIrrev, names) => {
            let mut path = PathBuf::from("/");
            names.iter().for_each(|it| path.push(OsStr::from_bytes(&fill(it, name))));
            Target::Path(path)
        }
        (Kind::NetEgress, [_, host, number, request @ ..]) => {
            let to: Endpoint =
                format!("{}:{}", text(host, name)?, text(number, port)?).parse().ok()?;
            let Some((verb, path)) = request.split_first() else { return Some(Call::egress(to)) };
            let encode = |segment: &Vec<u8>| {
                const PLAIN: &percent_encoding::AsciiSet =
                    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
                percent_encoding::percent_encode(&fill(segment, name), PLAIN).to_string()
            };
            let path = format!("/{}", Vec::from_iter(path.iter().map(encode)).join("/"));
            Target::Request(HttpRequest::new(&text(verb, method)?, to, &path).ok()?)
        }
        (Kind::Pay, [token, amount]) => {
            Target::Payment { token: text(token, "")?, amount: text(amount, "")?.parse().ok()? }
        }
        (_, [only]) => Target::Name(text(only, name)?),
        _ => return None,
    };
    Some(Call::new(kind, target))
}

/// For each capability of `new` that allows more than `old` did, in any workspace, an example of that.
pub fn newly_allowed(old: &BTreeSet<Capability>, new: &BTreeSet<Capability>) -> Vec<String> {
    static NO_AGENTS: LazyLock<AgentFiles> = LazyLock::new(AgentFiles::default);
    // No pattern can spell these folders, or count its way down to them.
    let deep = |name: &str| PathBuf::from_iter(iter::once("/").chain(iter::repeat_n(name, 32)));
    let places = Places::new(deep("\u{2}"), deep("\u{3}"), &NO_AGENTS);
    let outer = Vec::from_iter(old.iter().map(|capability| places.matcher(capability.clone())));
    let (patterns, mut steps) = (union(&outer), MAX_STEPS);
    let example = |capability: &Capability| {
        let inner = places.matcher(capability.clone());
        let named = inner.named_call().filter(|call| !outer.iter().any(|it| it.names(call)));
        let breach = named.map(Box::new).map(Breach::Counterexample);
        let breach = breach.or_else(|| find_escape(&inner, &outer, &patterns, &mut steps).err())?;
        let mut text = breach.describe(&places);
        for (up, folder) in places.workspace.ancestors().enumerate().take(32).skip(1) {
            text = text.replace(&*folder.to_string_lossy(), &vec![".."; up].join("/"));
        }
        Some(text)
    };
    new.difference(old).filter_map(example).collect()
}

impl Places {
    /// A call as a capability would name it.
    pub fn spell_call(&self, call: &Call) -> String {
        let spell = |path: &Path| format!("{}({})", call.kind, self.spell(path));
        call.target.path().map_or_else(|| call.to_string(), spell)
    }
}
