//! The decision table: what the active skills, the policy and the profile make of one call.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Component, Path, PathBuf},
};

use super::{
    Active, Call, Closing, Flow, Guard, LabelledSource, Matcher, Owners, Places, Target,
    rules::Rules, runs_later::starts_package_manager,
};
use crate::{
    model::{
        Amount, Capability, Endpoint, Kind, Label, Level, Profile, RequestPattern, Rule,
        RuleEffect, Scope, SkillName, certificate::BASE_PROGRAMS,
    },
    trust::Revocations,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Row {
    Denied(String),
    Runs,
    Manifest,
    Broker,
}

#[derive(Debug)]
pub struct Table {
    profile: Profile,
    places: Places,
    active: Vec<Active>,
    /// Each with its skill's place in `active`.
    granted: Vec<(usize, Matcher)>,
    rules: Rules,
    /// Absent where the labels are another machine's to keep, as skillrein's own client of a Guardian keeps its.
    flow: Option<Flow>,
    /// The join of all that the session has read.
    read: Label,
    /// For a test, which changes nothing outside this folder.
    fence: Option<PathBuf>,
    closing: Closing,
    /// Payments approved so far, by currency.
    spent: HashMap<String, Amount>,
    /// A skill may be steering the model without being active, as an unverified one's description can.
    is_wary: bool,
    /// The person has answered in this session as a rule would for [`Self::agent_may_install`].
    pub(super) is_project_allowed: bool,
    /// Those of the command that is being judged.
    pub(super) owners: Owners,
}

impl Table {
    /// `resolve` gives the forms of a capability to match with. It is told whether the capability
    /// restricts, since a restriction should follow every symlink and a grant should not.
    pub fn new(
        profile: Profile,
        places: Places,
        active: Vec<Active>,
        rules: &[Rule],
        resolve: impl Fn(Matcher, bool) -> Vec<Matcher>,
    ) -> Self {
        let mut granted = Vec::new();
        for (index, skill) in
            active.iter().enumerate().filter(|(_, skill)| skill.level > Level::Unverified)
        {
            let forms = skill
                .declared
                .iter()
                .flat_map(|capability| resolve(places.matcher(capability.clone()), false));
            granted.extend(forms.map(|matcher| (index, matcher)));
        }
        let rules = Rules::new(rules, &active, &places, resolve);
        let (flow, read, fence, closing, spent, is_wary, owners) = Default::default();
        Self {
            profile,
            places,
            active,
            granted,
            rules,
            flow,
            read,
            fence,
            closing,
            spent,
            is_wary,
            is_project_allowed: false,
            owners,
        }
    }

    #[must_use]
    pub fn labelled(self, flow: Flow) -> Self {
        Self { flow: Some(flow), ..self }
    }

    #[must_use]
    pub(super) fn fenced(self, fence: Option<PathBuf>) -> Self {
        Self { fence, ..self }
    }

    #[must_use]
    pub fn closing(self, closing: Closing) -> Self {
        Self { closing, ..self }
    }

    #[must_use]
    pub fn wary(self, is_wary: bool) -> Self {
        Self { is_wary, ..self }
    }

    /// Takes on the terms of `next`, but not its fresh budget and label. True if a stranger has joined.
    pub(super) fn succeed(&mut self, next: Self) -> bool {
        let strangers = |table: &Self| {
            table.active.iter().filter(|skill| skill.level == Level::Unverified).count()
        };
        let joined = strangers(&next) > strangers(self);
        let (spent, owners) = (std::mem::take(&mut self.spent), self.owners.clone());
        *self = Self {
            spent,
            owners,
            is_project_allowed: self.is_project_allowed,
            read: self.read.clone(),
            ..next
        };
        joined
    }

    /// Turns each revoked skill into a stranger, and names it with the reason.
    pub(super) fn evict(&mut self, revoked: &Revocations) -> Vec<(SkillName, String)> {
        let mut evicted = Vec::new();
        for (index, skill) in self.active.iter_mut().enumerate() {
            let Some(why) = skill.revocation(revoked) else { continue };
            *skill = skill.evicted();
            self.granted.retain(|(owner, _)| *owner != index);
            self.rules.withdraw_skills_allowances();
            evicted.push((skill.name.clone(), why));
        }
        evicted
    }

    /// True if the session's label rose.
    pub fn raise(&mut self, label: &Label) -> bool {
        let rises = !self.label().dominates(label);
        self.read = self.read.join(label);
        rises
    }

    /// The label of what this call brings into the session.
    pub fn label_of(&self, call: &Call) -> Label {
        self.flow.as_ref().map(|flow| flow.label_of(call)).unwrap_or_default()
    }

    pub fn places(&self) -> &Places {
        &self.places
    }

    pub fn owners(&self) -> &Owners {
        &self.owners
    }

    /// Those of a command that runs the only active skill's files.
    pub(super) fn sole_owner(&self) -> Option<Owners> {
        let [skill] = self.active.as_slice() else { return None };
        Some(Owners([skill.place].into()))
    }

    /// Whether a skill may be steering the model.
    pub fn has_skill(&self) -> bool {
        !self.active.is_empty() || self.is_wary
    }

    /// The owners, or else all active skills. Each comes with its place in `active`.
    fn acting(&self) -> impl Iterator<Item = (usize, &Active)> {
        self.active.iter().enumerate().filter(|(_, skill)| self.owners.include(skill.place))
    }

    pub fn skills(&self) -> impl Iterator<Item = (&SkillName, Level)> {
        BTreeSet::from_iter(self.acting().map(|(_, skill)| (&skill.name, skill.level))).into_iter()
    }

    /// The lowest of the acting skills'; `None` while no skill is active.
    pub fn level(&self) -> Option<Level> {
        self.acting().map(|(_, skill)| skill.level).min()
    }

    pub fn label(&self) -> Label {
        self.active.iter().fold(self.read.clone(), |label, skill| label.join(&skill.label))
    }

    /// Whether what is being judged is held to the manifests, which no answer or rule then widens.
    pub fn is_closed(&self) -> bool {
        let mut proved = self.acting().map(|(_, skill)| skill.is_proved);
        match self.closing {
            Closing::Trial => true,
            _ if !self.owners.0.is_empty() => proved.any(|is_proved| is_proved),
            Closing::AllCalls => !self.active.is_empty() && proved.all(|is_proved| is_proved),
            Closing::OwnCommands => false,
        }
    }

    /// Whether the call is denied for being neither in a closed manifest nor in the base.
    pub fn is_shut_out(&self, call: &Call) -> bool {
        // A read's path has no link in it, and the kernel has the last word on a program.
        let is_own = |spelled: &Path| {
            let mut path = PathBuf::new();
            for name in spelled.components() {
                if name == Component::ParentDir {
                    path.pop();
                } else {
                    path.push(name);
                }
            }
            let mut folders = self.acting().flat_map(|(_, skill)| &skill.folders);
            folders.any(|folder| path.starts_with(folder))
        };
        let is_in_base = || match (call.kind, &call.target) {
            (Kind::SpawnProc, Target::Name(name)) => {
                BASE_PROGRAMS.contains(&name.as_str()) || is_own(Path::new(name))
            }
            (Kind::FsRead, Target::Path(path)) => is_own(path),
            _ => false,
        };
        self.is_closed() && !is_in_base() && !self.holds(|grant| self.stands_for(grant, call))
    }

    /// What must each contain a closed call: every owner's manifest, or else all of them together.
    pub(super) fn bounding_manifests(&self) -> Vec<Vec<&Capability>> {
        let each = self.acting().map(|(_, skill)| Vec::from_iter(&skill.declared));
        if self.owners.0.is_empty() { vec![each.flatten().collect()] } else { each.collect() }
    }

    /// What the manifests and the policy allow. The sandbox shows these paths and ports.
    pub fn allowances(&self) -> impl Iterator<Item = &Matcher> {
        self.granted().chain(self.allow_rules())
    }

    /// The grants and rules, of any active skill, that go by method and path.
    pub fn request_patterns(&self) -> impl Iterator<Item = &RequestPattern> {
        let all = self.granted.iter().map(|(_, grant)| grant).chain(self.rules.all());
        all.filter_map(|matcher| match matcher.capability.scope() {
            Scope::Requests(requests) => Some(requests),
            _ => None,
        })
    }

    /// Whether some of this endpoint's requests are to be told from others.
    pub fn narrows(&self, endpoint: &Endpoint) -> bool {
        self.request_patterns().any(|requests| requests.is_about(endpoint))
    }

    /// The call that a grant should be offered for. Where nothing tells a host's requests apart, that
    /// is the host.
    pub fn to_offer(&self, call: &Call) -> Call {
        match &call.target {
            Target::Request(request) if !self.narrows(request.endpoint()) => {
                Call { target: Target::Endpoint(request.endpoint().clone()), ..call.clone() }
            }
            _ => call.clone(),
        }
    }

    /// Whether the model makes the call by itself, and no unverified skill can be steering it.
    pub fn is_trusted_agent(&self) -> bool {
        self.owners.0.is_empty() && !self.is_wary && self.level() != Some(Level::Unverified)
    }

    /// Whether the model can be allowed more than the skills that it uses.
    pub fn has_agent_only_rule(&self) -> bool {
        self.is_project_allowed || self.rules.has_agent_only()
    }

    /// Whether the model may install packages as it does with no skill. One that may change any of the
    /// project's code can leave as much behind without them.
    pub fn agent_may_install(&self) -> bool {
        self.profile == Profile::Open
            && self.is_trusted_agent()
            && (self.is_project_allowed || self.rules.allow_agent_all_of(&self.places.workspace))
    }

    /// A file that the model writes there by hand is no install, whatever its place.
    pub(super) fn allows_agents_install(&self, call: &Call, command: Option<&str>) -> bool {
        self.is_install_in_workspace(call)
            && self.agent_may_install()
            && !self.rules.ask_about(call)
            && command.is_some_and(starts_package_manager)
    }

    pub fn is_install_in_workspace(&self, call: &Call) -> bool {
        call.guard == Guard::Install
            && call.target.path().is_some_and(|path| path.starts_with(&self.places.workspace))
    }

    fn allow_rules(&self) -> impl Iterator<Item = &Matcher> {
        self.rules.allowing(self.is_trusted_agent(), |name| {
            self.owners.0.is_empty() || self.acting().all(|(_, skill)| skill.name == *name)
        })
    }

    /// With several owners, those grants of each that lie within all the others'.
    pub fn granted(&self) -> impl Iterator<Item = &Matcher> {
        let all = self.granted.iter().map(|(_, matcher)| matcher);
        all.filter(|grant| self.owners.0.is_empty() || self.holds(|own| own.contains(grant)))
    }

    /// Whether every owner has a grant that `fits`, or with no owner any active skill.
    fn holds(&self, fits: impl Fn(&Matcher) -> bool) -> bool {
        if self.owners.0.is_empty() {
            return self.granted.iter().any(|(_, grant)| fits(grant));
        }
        let is_of = |holder: usize, place: usize| {
            self.active.get(holder).is_some_and(|skill| skill.place == place)
        };
        let has = |place: &usize| {
            self.granted.iter().any(|(holder, grant)| is_of(*holder, *place) && fits(grant))
        };
        self.owners.0.iter().all(has)
    }

    /// The acting skills whose manifests cover some of these irreversible calls.
    pub(super) fn grantees(&self, calls: &[Call]) -> BTreeSet<&SkillName> {
        let is_used = |grant: &Matcher| {
            calls.iter().any(|call| !call.kind.is_reversible() && grant.grants(call))
        };
        let has_used = |index: usize| {
            self.granted.iter().any(|(holder, grant)| *holder == index && is_used(grant))
        };
        let is_alone = self.acting().count() == 1;
        self.acting()
            .filter(|(index, _)| is_alone || has_used(*index))
            .map(|(_, skill)| &skill.name)
            .collect()
    }

    /// Whether a manifest covers the call, whatever is left of its budget.
    pub fn is_granted(&self, call: &Call) -> bool {
        self.holds(|grant| grant.grants(call))
    }

    /// Whether a manifest or a rule spells out `tool.invoke(name)`, and no rule restricts it. That is
    /// how a command gets what cannot be asked for, such as a variable.
    pub fn allows_by_name(&self, name: &str) -> bool {
        let is_it = |grant: &Matcher| {
            grant.capability.kind() == Kind::ToolInvoke
                && matches!(grant.capability.scope(), Scope::Names(names) if names.as_str() == name)
        };
        let is_trusted = self.level() > Some(Level::Unverified);
        (is_trusted && self.holds(is_it) || !self.is_closed() && self.allow_rules().any(is_it))
            && !self.has_restriction(&Call::new(Kind::ToolInvoke, Target::Name(name.to_owned())))
    }

    /// Whether a skill at `tested` or above is granted this call.
    pub fn is_in_tested_scope(&self, call: &Call) -> bool {
        let is_tested =
            |owner: usize| self.active.get(owner).is_some_and(|skill| skill.level >= Level::Tested);
        self.granted.iter().any(|(owner, grant)| is_tested(*owner) && grant.grants(call))
    }

    /// The labelled paths that are above the session's label.
    pub fn covered(&self) -> impl Iterator<Item = &LabelledSource> {
        let (label, sources) = (self.label(), self.flow.iter().flat_map(|flow| &flow.sources));
        sources
            .filter(move |source| source.matcher.paths.is_some() && !label.dominates(&source.label))
    }

    /// Paths that commands may not read. Reads are never asked about, so `ask` hides too.
    pub fn unreadable(&self) -> impl Iterator<Item = &Matcher> {
        let restrictions =
            self.rules.with(RuleEffect::Deny).chain(self.rules.with(RuleEffect::Ask));
        let ruled = restrictions.filter(|rule| rule.capability.kind() == Kind::FsRead);
        ruled.chain(self.covered().map(|source| &source.matcher))
    }

    /// The first matching row of the table in `docs/gate.md`.
    pub(super) fn row(&self, call: &Call) -> Row {
        let enclaved = self.profile == Profile::Enclaved;
        if let Some(why) = self.forbidden(call) {
            return Row::Denied(why);
        }
        if self.is_shut_out(call) {
            return Row::Denied("a formal skill gets only what its manifest lists".to_owned());
        }
        let mut declared = self.acting().flat_map(|(_, skill)| &skill.declared);
        // An `ask` rule comes after this, or a project's policy could turn the denial into a question.
        let is_plain =
            !call.guard.is_guarded() || call.guard == Guard::Asked && call.kind != Kind::FsRead;
        if enclaved
            && is_plain
            && !self.active.is_empty()
            && !declared.any(|capability| capability.kind().includes(call.kind))
        {
            return Row::Denied(format!("no active skill declares {}", call.kind));
        }
        let trusted = self.level() > Some(Level::Unverified);
        if !self.is_routine(call) {
            let is_named =
                trusted && self.is_nameable(call) && self.holds(|grant| grant.names(call));
            return if is_named { Row::Manifest } else { Row::Broker };
        }
        let granted = self.holds(|grant| self.covers(grant, call));
        let is_free = !enclaved && !matches!(call.guard, Guard::OutOfView | Guard::Code);
        let is_harmless = call.guard == Guard::Bookkeeping
            || matches!(call.guard, Guard::OwnFile | Guard::Checkout) && !enclaved;
        if is_harmless || call.kind.is_reversible() && (granted || is_free) {
            return Row::Runs;
        }
        let needs_policy_too = enclaved && call.kind == Kind::NetEgress;
        if granted && trusted && (!needs_policy_too || self.policy_allows(call)) {
            return Row::Manifest;
        }
        Row::Broker
    }

    /// Whether a wildcard, a folder or an earlier answer may stand for this call.
    pub fn is_routine(&self, call: &Call) -> bool {
        !call.guard.is_guarded() && !self.rules.ask_about(call)
    }

    /// Whether a grant or an earlier answer may stand for this call if it spells out its path.
    pub fn is_nameable(&self, call: &Call) -> bool {
        call.guard.is_nameable() && !self.rules.ask_about(call)
    }

    /// Whether an answer that allowed this would stand for the call.
    pub fn is_answered_by(&self, allowed: &Matcher, call: &Call) -> bool {
        let names_drafts = || {
            let folder = self.folder_of_draft(call).zip(allowed.paths.as_ref());
            folder.is_some_and(|(folder, glob)| glob.names(&folder))
        };
        allowed.grants(call)
            && (self.is_routine(call)
                || self.is_nameable(call) && allowed.names(call)
                || names_drafts())
    }

    /// The folder of skills that this call writes a draft in, if an answer may stand for its drafts.
    pub fn folder_of_draft(&self, call: &Call) -> Option<PathBuf> {
        let is_draft = call.guard == Guard::Draft && !self.rules.ask_about(call);
        self.places.skill_folder_at(call.target.path().filter(|_| is_draft)?)
    }

    /// Whether another grant or `allow` rule would get this call through.
    pub fn is_grantable(&self, call: &Call) -> bool {
        (self.is_routine(call) || self.is_nameable(call)) && self.forbidden(call).is_none()
    }

    /// Whether a `deny` or an `ask` applies to this call.
    pub fn has_restriction(&self, call: &Call) -> bool {
        self.denial(call).is_some() || self.rules.ask_about(call)
    }

    /// These three say, for a person, what has a say in this call.
    pub fn granting_skill(&self, call: &Call) -> Option<String> {
        let (holder, grant) =
            self.granted.iter().find(|(_, grant)| self.stands_for(grant, call))?;
        Some(format!("{} is granted {}", self.active.get(*holder)?.name, grant.capability))
    }

    pub fn allowing_rule(&self, call: &Call) -> Option<String> {
        let rule = self.allow_rules().find(|rule| self.stands_for(rule, call))?;
        Some(format!("the policy allows {}", rule.capability))
    }

    pub fn asking_rule(&self, call: &Call) -> Option<String> {
        let rule = self.rules.with(RuleEffect::Ask).find(|rule| rule.restricts(call))?;
        Some(format!("the policy asks about {}", rule.capability))
    }

    /// Whether it covers the call, and spells it out where that is needed.
    fn stands_for(&self, grant: &Matcher, call: &Call) -> bool {
        // These two guards only add a question to what is granted.
        let needs_name =
            call.guard.is_guarded() && !matches!(call.guard, Guard::Asked | Guard::Secret);
        if needs_name { grant.names(call) } else { self.covers(grant, call) }
    }

    /// The policy's `deny` rule for this call.
    pub fn denial(&self, call: &Call) -> Option<&Matcher> {
        self.rules.denial(call)
    }

    pub fn forbidden(&self, call: &Call) -> Option<String> {
        if let Some(rule) = self.denial(call) {
            return Some(format!("the policy denies {}", rule.capability));
        }
        let (enclaved, written) = (self.profile == Profile::Enclaved, call.written());
        let is_unconfined = matches!(call.target, Target::HostProgram(_));
        let leaves =
            |fence: &PathBuf| is_unconfined || written.is_some_and(|path| !path.starts_with(fence));
        let why = match call.guard {
            _ if enclaved && is_unconfined => {
                "the enclaved profile runs nothing outside the sandbox"
            }
            Guard::Secret if enclaved => {
                "its arguments hold a secret, and the enclaved profile sends none"
            }
            _ if self.fence.as_ref().is_some_and(leaves) => {
                "a test changes nothing outside its corpus"
            }
            _ if self.lacks_label(call) => "the enclaved profile reads nothing that has no label",
            _ => return self.flow.as_ref()?.objection(call, &self.label()),
        };
        Some(why.to_owned())
    }

    /// A command reads its whole workspace, so that needs a label before one starts.
    pub fn lacks_label(&self, call: &Call) -> bool {
        let Some(flow) = self.flow.as_ref().filter(|_| self.profile == Profile::Enclaved) else {
            return false;
        };
        let root = &self.places.workspace;
        if call.kind == Kind::SpawnProc {
            return flow.lacks_label(&Call::new(Kind::FsRead, Target::Path(root.clone())), true);
        }
        let is_inside = call.target.path().is_some_and(|path| path.starts_with(root));
        !matches!(call.guard, Guard::OfSkill | Guard::Credential)
            && flow.lacks_label(call, is_inside)
    }

    /// The policy's answer when it is the broker.
    pub(super) fn policy_allows(&self, call: &Call) -> bool {
        let mut allows = self.allow_rules();
        if call.guard.is_guarded() {
            return !self.rules.ask_about(call) && allows.any(|rule| rule.names(call));
        }
        let own = |path: &Path| {
            self.places
                .repository
                .iter()
                .chain([&self.places.workspace])
                .chain(self.places.works_in_project.then_some(&self.places.project))
                .any(|folder| path.starts_with(folder))
        };
        let by_default = self.profile == Profile::Open
            && !self.has_skill()
            && call.target.path().is_some_and(own);
        !self.rules.ask_about(call) && (by_default || allows.any(|rule| self.covers(rule, call)))
    }

    pub fn spend(&mut self, calls: &[Call]) {
        for call in calls {
            if let Target::Payment { token, amount } = &call.target {
                let spent = self.spent.entry(token.clone()).or_default();
                *spent = spent.plus(*amount);
            }
        }
    }

    fn covers(&self, grant: &Matcher, call: &Call) -> bool {
        let spent = match &call.target {
            Target::Payment { token, .. } => self.spent.get(token).copied(),
            _ => None,
        };
        grant.allows_after(call, spent.unwrap_or_default())
    }
}
