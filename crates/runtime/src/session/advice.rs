//! Telling the person, or the agent, what was refused and what would allow it.

use skillrein_core::{
    base::text::{abridge, shell_quote},
    gate::{BrokerChoice, Places, Refused, suggest_grants},
    model::PolicyFile,
};

use super::Session;

impl Session<'_> {
    pub(super) fn explain(&self, refused: &Refused, consequence: &str) -> Vec<String> {
        let head = format!("skillrein: refused: {}. {consequence}", refused.reason);
        let calls = abridge(refused.calls.iter().map(|(_, line)| line.clone()), 20);
        let help = if refused.is_vetoed { Vec::new() } else { self.help(refused) };
        let rest = calls.into_iter().chain(help.iter().map(|it| format!("help: {it}")));
        [head].into_iter().chain(rest.map(|line| format!("  {line}"))).collect()
    }

    fn help(&self, refused: &Refused) -> Vec<String> {
        let (table, mut help) = (self.gate.table(), Vec::new());
        let calls = || refused.calls.iter().map(|(call, _)| call);
        // Not every broker asks the person, or reads `allow` rules.
        let broker = self.gate.choice();
        if !calls().all(|call| table.is_routine(call)) {
            let way = match broker {
                _ if self.boot.is_lasting => "only the person can allow it",
                BrokerChoice::Library => "only the program's broker can allow it",
                _ if broker.asks_person() => "run it in a terminal, where you will be asked",
                _ => "to be asked, run it in a terminal with `--broker interactive`",
            };
            help.push(format!("no grant covers all of this; {way}"));
        }
        let grantable = calls().filter(|call| table.is_grantable(call));
        let grants = suggest_grants(grantable, table.places(), Places::spell);
        let quoted = |flag: &str| {
            Vec::from_iter(grants.iter().map(|cap| format!("{flag}{}", shell_quote(cap))))
        };
        // The agent reads this, and can do neither.
        let (grant, allow) = match self.boot.is_lasting {
            true => {
                ("the person can grant it for later sessions", "for later sessions, the person can")
            }
            false => ("to grant it", "to allow it,"),
        };
        match self.active().next() {
            _ if grants.is_empty() => {}
            // Approving a drifted skill again would also approve its changed bytes.
            Some(skill)
                if self.active().all(|it| it.is_current && it.dir.name == skill.dir.name)
                    && grants.iter().all(|cap| cap.fit_for_manifest().is_ok()) =>
            {
                let held = skill.capabilities().map(|cap| format!("--cap {}", shell_quote(cap)));
                let caps = Vec::from_iter(held.chain(quoted("--cap "))).join(" ");
                let dirs =
                    Vec::from_iter(self.active().map(|it| shell_quote(it.dir.to_name().display())));
                help.push(format!("{grant}: skillrein approve {} {caps}", dirs.join(" ")));
            }
            _ => {
                let home = &self.boot.home;
                let policy = home.abbreviate(&home.config.join(PolicyFile::OPERATOR));
                let grants = quoted("").join(" and ");
                let also = if broker.uses_policy() { "" } else { ", and use `--broker policy`" };
                help.push(format!("{allow} add an `allow` rule to {policy} for {grants}{also}"));
            }
        }
        help
    }
}
