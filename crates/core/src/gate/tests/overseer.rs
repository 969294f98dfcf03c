//! A second authority beside the gate.

use super::*;
use crate::model::Hash;

/// Refuses every call. The gate uses no other method.
struct Veto;

impl Overseer for Veto {
    fn judge(&mut self, _: &Question<'_>, _: &mut Log) -> Result<(), String> {
        Err("vetoed".into())
    }

    fn start(&mut self, _: &Places, _: IsWithdrawn, _: &mut Log) -> Result<()> {
        unreachable!()
    }

    fn register(&mut self, _: Subject<'_>, _: &mut Log) -> Result<(), String> {
        unreachable!()
    }

    fn load(&mut self, _: Subject<'_>, _: &mut Log) -> Result<(), String> {
        unreachable!()
    }

    fn unload(&mut self, _: Subject<'_>, _: &mut Log) {
        unreachable!()
    }

    fn lodge(&mut self, _: &LogId, _: u64, _: Hash, _: bool) -> Result<()> {
        unreachable!()
    }

    fn end(&mut self, _: u8, _: &mut Log) {
        unreachable!()
    }
}

#[test]
fn an_overseer_judges_all_that_the_table_does_not_deny_before_anyone_is_asked() {
    let table = table(Profile::Open, &[], &[("deny", "fs.write.irrev(denied)")]);
    let mut rig = Rig::new(table, Answer::once("yes".into()));
    rig.gate.overseer = Some(Box::new(Veto));
    let calls = [read("a"), reach("a.test:1"), write("denied")];
    assert_eq!(calls.map(|call| rig.decide(&call, "").unwrap_err().is_vetoed), [true, true, false]);
    assert_eq!(rig.asked.get(), 0);
}
