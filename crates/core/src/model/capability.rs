//! The nine capabilities, each with its target.

use std::{collections::BTreeSet, fmt, str::FromStr};

use unicode_normalization::UnicodeNormalization;

use super::{Amount, HostPattern, NamePattern, PathPattern, RequestPattern};
use crate::base::text::is_deceptive;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    FsRead,
    FsWriteRev,
    FsWriteIrrev,
    NetEgress,
    SpawnProc,
    ToolInvoke,
    Publish,
    Pay,
    MutateSchema,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::FsRead,
        Self::FsWriteRev,
        Self::FsWriteIrrev,
        Self::NetEgress,
        Self::SpawnProc,
        Self::ToolInvoke,
        Self::Publish,
        Self::Pay,
        Self::MutateSchema,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::FsRead => "fs.read",
            Self::FsWriteRev => "fs.write.rev",
            Self::FsWriteIrrev => "fs.write.irrev",
            Self::NetEgress => "net.egress",
            Self::SpawnProc => "spawn.proc",
            Self::ToolInvoke => "tool.invoke",
            Self::Publish => "publish",
            Self::Pay => "pay",
            Self::MutateSchema => "mutate.schema",
        }
    }

    pub fn is_reversible(self) -> bool {
        matches!(self, Self::FsRead | Self::FsWriteRev | Self::SpawnProc)
    }

    /// Whoever may destroy a file may also create and read there.
    pub fn includes(self, other: Self) -> bool {
        self == other
            || self == Self::FsWriteIrrev && matches!(other, Self::FsWriteRev | Self::FsRead)
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == text).ok_or_else(|| {
            let kinds = Self::ALL.map(Self::as_str).join(", ");
            format!("`{text}` is not a kind of capability: use one of {kinds}")
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The targets that a capability covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Paths(PathPattern),
    Hosts(HostPattern),
    /// Some of a host's requests: `net.egress(GET example.com/v1/**)`.
    Requests(RequestPattern),
    Names(NamePattern),
    /// One program run outside the sandbox: `tool.invoke(host:NAME)`. Never a wildcard.
    HostProgram(String),
    Budget {
        token: String,
        amount: Amount,
    },
}

impl Scope {
    pub fn hosts(&self) -> Option<&HostPattern> {
        match self {
            Self::Hosts(hosts) => Some(hosts),
            Self::Requests(requests) => Some(requests.hosts()),
            _ => None,
        }
    }
}

/// `kind(target)`. Outside this crate, parsing is the only way to make one, so kind and scope always fit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capability {
    kind: Kind,
    scope: Scope,
}

impl Capability {
    /// For a matcher that has its own paths. `kind` is one for files.
    pub(crate) fn of_root(kind: Kind) -> Self {
        Self { kind, scope: Scope::Paths(PathPattern::ROOT) }
    }

    pub(crate) fn of_program(name: &str) -> Self {
        Self { kind: Kind::SpawnProc, scope: Scope::Names(NamePattern(name.to_owned())) }
    }

    /// This capability as meant in each of the folders that lie these `levels` above the workspace.
    pub fn seen_from_below(&self, levels: &[usize]) -> Vec<Self> {
        let Scope::Paths(pattern) = &self.scope else { return vec![self.clone()] };
        let scopes = levels.iter().map(|levels| Scope::Paths(pattern.seen_from_below(*levels)));
        let mut forms = Vec::from_iter(scopes.map(|scope| Self { scope, ..self.clone() }));
        forms.dedup();
        forms
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// An accent can be one character or two, and the person cannot see which they typed. So
    /// what `restricts` has both spellings.
    pub fn spellings(&self, restricts: bool) -> BTreeSet<Self> {
        let mut all = BTreeSet::from([self.clone()]);
        if restricts {
            let text = self.to_string();
            let both: [String; 2] = [text.nfc().collect(), text.nfd().collect()];
            all.extend(both.iter().filter_map(|text| text.parse().ok()));
        }
        all
    }

    /// Leaving the sandbox is the operator's to allow, never a skill's to hold.
    pub fn fit_for_manifest(&self) -> Result<(), String> {
        match self.scope {
            Scope::HostProgram(_) => Err(format!(
                "no manifest can grant {self}: allow it with a rule in the operator's policy"
            )),
            _ => Ok(()),
        }
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().strip_suffix(')').and_then(|rest| rest.split_once('('));
        let (kind, target) = parts
            .map(|(kind, target)| (kind.trim(), target.trim()))
            .filter(|(_, target)| !target.is_empty() && !target.contains(is_deceptive))
            .ok_or_else(|| {
                format!(
                    "`{text}` is not a capability: write kind(target), as in \
                     fs.write.irrev(out/**) or net.egress(example.com)"
                )
            })?;
        if target.starts_with(['"', '\'']) {
            return Err(format!("`{text}`: write the target without quotes"));
        }
        let kind = kind.parse()?;
        let scope = match (kind, target.strip_prefix("host:").map(str::trim)) {
            (Kind::FsRead | Kind::FsWriteRev | Kind::FsWriteIrrev, _) => {
                Scope::Paths(target.parse()?)
            }
            (Kind::NetEgress, _) if target.contains(' ') => Scope::Requests(target.parse()?),
            (Kind::NetEgress, _) => Scope::Hosts(target.parse()?),
            (Kind::Pay, _) => budget(target)?,
            (Kind::ToolInvoke, Some(program)) if program.is_empty() || program.contains('*') => {
                return Err(format!(
                    "`{text}` must name one program and no wildcard, as in tool.invoke(host:git)"
                ));
            }
            (Kind::ToolInvoke, Some(program)) => Scope::HostProgram(program.to_owned()),
            _ => Scope::Names(NamePattern(target.to_owned())),
        };
        Ok(Self { kind, scope })
    }
}

fn budget(target: &str) -> Result<Scope, String> {
    let (token, amount) = target
        .split_once(',')
        .map(|(token, amount)| (token.trim(), amount.trim()))
        .filter(|(token, _)| !token.is_empty() && token.bytes().all(|b| b.is_ascii_alphanumeric()))
        .ok_or_else(|| {
            format!("`pay({target})` needs a currency and a budget, as in pay(USD, 20)")
        })?;
    Ok(Scope::Budget { token: token.to_ascii_uppercase(), amount: amount.parse()? })
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind;
        match &self.scope {
            Scope::Paths(paths) => write!(f, "{kind}({paths})"),
            Scope::Hosts(hosts) => write!(f, "{kind}({hosts})"),
            Scope::Requests(requests) => write!(f, "{kind}({requests})"),
            Scope::Names(names) => write!(f, "{kind}({})", names.as_str()),
            Scope::HostProgram(program) => write!(f, "{kind}(host:{program})"),
            Scope::Budget { token, amount } => write!(f, "{kind}({token}, {amount})"),
        }
    }
}

super::serde_as_text!(Kind);
super::serde_as_text!(Capability);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_nine_kinds_parse_to_a_normal_form() {
        for (text, normal) in [
            ("fs.read( ~/a b/ )", "fs.read(~/a b)"),
            ("fs.read(./ a /.)", "fs.read(./ a /)"),
            ("fs.read(.//'a)", "fs.read(./'a)"),
            ("fs.write.rev(./)", "fs.write.rev(.)"),
            ("fs.write.irrev(./out//**)", "fs.write.irrev(out/**)"),
            ("net.egress(*.Example.COM.)", "net.egress(*.example.com)"),
            ("net.egress(GET  A.test)", "net.egress(GET a.test/**)"),
            ("spawn.proc(python*)", "spawn.proc(python*)"),
            ("tool.invoke(host: git)", "tool.invoke(host:git)"),
            ("publish(slack:#news)", "publish(slack:#news)"),
            ("pay(usd,20.50)", "pay(USD, 20.5)"),
            ("mutate.schema(db(prod))", "mutate.schema(db(prod))"),
        ] {
            let capability: Capability = text.parse().unwrap();
            assert_eq!(capability.to_string(), normal);
            assert_eq!(normal.parse(), Ok(capability));
        }
    }

    #[test]
    fn each_mistake_names_its_fix() {
        for (text, fix) in [
            ("fs.read", "kind(target)"),
            ("fs.read()", "kind(target)"),
            ("fs.read(a\nb)", "kind(target)"),
            ("fs.read(\"a\")", "without quotes"),
            ("fs.write(a)", "fs.write.irrev"),
            ("net.egress(https://a.test/x)", "no scheme"),
            ("net.egress(a*.test)", "*.example.com"),
            ("net.egress(a.test/v1)", "put a method first"),
            ("net.egress(get a.test/v1?a)", "in capitals"),
            ("pay(20)", "pay(USD, 20)"),
            ("pay(USD, -1)", "write digits"),
            ("tool.invoke(host:*)", "one program"),
        ] {
            let error = text.parse::<Capability>().unwrap_err();
            assert!(error.contains(fix), "{text}: {error}");
        }
    }
}
