//! `steps/toolCallRequest`, through the decision table of local sessions.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::{Component, Path, PathBuf},
};

use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    base::{Error, Result},
    gate::{Active, BrokerChoice, Call, Guard, Places, Row, Table, Target},
    model::{Hash, Kind, Profile, SkillName},
};
use skillrein_runtime::session::is_protected;

use super::{Referral, skills::revoked, state::Footing, turn::Turn};
use crate::{
    Rules,
    registry::Standing,
    store::Db,
    tool_call::ToolCall,
    wire::verdict::{Decision, Verdict},
};

/// Stand-ins for a client that does not say where it works.
const WORKSPACE: &str = "/<workspace>";
const HOME: &str = "/<home>";
const MAX_TABLES: usize = 1024;

/// Sessions on the same footing share a table, or the denial that stands in its place.
#[derive(Default)]
pub struct Tables {
    registry: i64,
    built: HashMap<(Hash, PathBuf), Result<Table, Verdict>>,
}

impl Tables {
    pub fn expire_unless(&mut self, registry: i64) {
        if std::mem::replace(&mut self.registry, registry) != registry
            || self.built.len() > MAX_TABLES
        {
            self.built.clear();
        }
    }
}

impl Turn<'_> {
    pub fn call(&mut self, it: &ToolCall) -> Result<Result<Verdict, Referral>> {
        let (footing, broker) = (&self.session.state.footing, self.rules.broker);
        let (mut open, mut payments, mut by) = (Vec::new(), Vec::new(), None);
        let (mut is_routine, mut referred, mut referring) = (true, Vec::new(), None);
        self.subject = String::with_capacity(128) + &it.tool;
        if let Some(why) = &it.misfit {
            return Ok(Ok(Verdict::deny("gate_denied", why)));
        }
        let mentions = it.mentions.iter().map(|call| (call, false));
        for (call, is_needed) in it.calls.iter().map(|call| (call, true)).chain(mentions) {
            let key = || (self.session.footing, home_for(footing, call));
            let table = match self.tables.built.entry(key()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => {
                    let table = build(self.db, self.rules, footing, slot.key().1.clone())?;
                    slot.insert(table)
                }
            };
            let table = match table {
                Ok(table) => &*table,
                Err(verdict) => return Ok(Ok(verdict.clone())),
            };
            if !is_needed && table.is_grantable(call) {
                continue;
            }
            let call = if it.is_native { call.clone() } else { place(call, table.places()) };
            let line = describe(&call, table.places());
            if self.subject.len() < 512 {
                self.subject.extend([" ", &line]);
            }
            match table.row(&call) {
                Row::Denied(why) => {
                    return Ok(Ok(Verdict::deny("gate_denied", format!("{line}: {why}"))));
                }
                Row::Runs => {}
                Row::Manifest => by = by.or(Some("granted")),
                Row::Broker if broker.uses_policy() && table.policy_allows(&call) => {
                    by = Some("allowed_by_policy");
                }
                Row::Broker if broker == BrokerChoice::Webhook => {
                    referring = Some(key());
                    referred.push(call.clone());
                }
                Row::Broker => {
                    is_routine &= table.is_routine(&call);
                    open.push(format!("{line}{}", call.guard.remark()));
                }
            }
            if let Target::Payment { token, amount } = call.target {
                payments.push((token, amount));
            }
        }

        let referral = referring.map(|key| match self.tables.built.get(&key) {
            Some(Ok(table)) => Ok(Referral::new(self.request, it, table, &referred)),
            _ => Err(Error::runtime("a call's table was lost")),
        });
        let verdict = match (referral.transpose()?, it.ruled.get()) {
            (Some(referral), None) => return Ok(Err(referral)),
            (Some(referral), Some(ruled)) => referral.verdict(ruled),
            (None, Some(_)) => {
                Verdict::deny("not_granted", "the session changed while the webhook was asked")
            }
            (None, _) if open.is_empty() => by.into_iter().fold(Verdict::allow(), Verdict::noting),
            (None, _) => self.consult(it, open, is_routine && payments.is_empty())?,
        };
        if verdict.decision == Decision::Allow && !payments.is_empty() {
            for (token, amount) in payments {
                let spent = self.session.state.footing.spent.entry(token).or_default();
                *spent = spent.plus(amount);
            }
            self.save()?;
        }
        Ok(Ok(verdict))
    }
}

fn build(
    db: &mut Db,
    rules: &Rules,
    footing: &Footing,
    home: PathBuf,
) -> Result<Result<Table, Verdict>> {
    let mut active = Vec::new();
    for held in &footing.skills {
        let standing = Standing::read(db, &held.name, &held.digest)?;
        if held.is_loaded && standing.is_revoked {
            return Ok(Err(revoked(&held.name)));
        }
        if held.is_loaded && standing.approval.is_none() && rules.profile == Profile::Enclaved {
            let why = format!("the approval of {} was withdrawn", held.name);
            return Ok(Err(Verdict::deny("skill_not_approved", why)));
        }
        // An id that is no folder's name goes by its digest, so that no rule for a name fits it.
        let name = held.name.parse::<SkillName>().or_else(|_| held.digest.as_str().parse());
        let name = name.map_err(Error::runtime)?;
        active.push(match standing.terms() {
            Some(terms) => {
                let caps = terms.caps.iter().filter(|_| held.is_loaded).cloned().collect();
                Active::approved(name, terms.level, terms.label.clone(), caps)
            }
            None => Active::unverified(name, standing.is_namesake),
        });
    }
    let workspace = footing.workspace.clone().unwrap_or_else(|| WORKSPACE.into());
    // As in a local session, a workspace never holds the whole home folder.
    let workspace = if home.starts_with(&workspace) { WORKSPACE.into() } else { workspace };
    let places = Places { workspace, home, repository: None };
    let mut table = Table::new(rules.profile, places, active, &rules.rules, |it, _| vec![it])
        .wary(footing.is_wary);
    let spent = footing.spent.iter().map(|(token, amount)| {
        Call::new(Kind::Pay, Target::Payment { token: token.clone(), amount: *amount })
    });
    table.spend(&Vec::from_iter(spent));
    Ok(Ok(table))
}

/// A rule about `~/.ssh` must hold even for a client that does not say where it works.
fn home_for(footing: &Footing, call: &Call) -> PathBuf {
    footing.home.clone().or_else(|| home_of(call.target.path()?)).unwrap_or_else(|| HOME.into())
}

/// The home folder that a path seems to lie in.
pub fn home_of(path: &Path) -> Option<PathBuf> {
    let path = path.is_absolute().then(|| tidy(path))?;
    let homes = [("/home", 3), ("/Users", 3), ("/root", 2)];
    let (_, depth) = homes.into_iter().find(|(top, _)| path.starts_with(top))?;
    Some(path.components().take(depth).collect())
}

/// Resolves `.` and `..` by their spelling: the file system is the client's.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::with_capacity(path.as_os_str().len());
    for part in path.components() {
        match part {
            Component::ParentDir => _ = tidy.pop(),
            part => tidy.push(part),
        }
    }
    tidy
}

/// Does for a remote path what a local session does for a staged effect.
fn place(call: &Call, places: &Places) -> Call {
    let Target::Path(path) = &call.target else { return call.clone() };
    let Places { workspace, home, .. } = places;
    let path =
        tidy(&path.strip_prefix("~").map_or_else(|_| workspace.join(path), |it| home.join(it)));
    let is_inside = path.starts_with(workspace);
    let is_credential = || AGENT_FILES.all_credentials().any(|it| path.starts_with(home.join(it)));
    let (kind, guard) = match call.kind {
        Kind::FsRead if is_inside => (Kind::FsRead, Guard::None),
        Kind::FsRead if is_credential() => (Kind::FsRead, Guard::Asked),
        Kind::FsRead => (Kind::FsRead, Guard::OutOfView),
        _ if is_protected(&path, workspace, home) => (Kind::FsWriteIrrev, Guard::Protected),
        kind => (if is_inside { kind } else { Kind::FsWriteIrrev }, Guard::None),
    };
    Call { kind, target: Target::Path(path), guard }
}

fn describe(call: &Call, places: &Places) -> String {
    match call.target.path() {
        Some(path) => format!("{}({})", call.kind, places.spell(path)),
        None => call.to_string(),
    }
}
