//! A tool's call, as the policy's `[[tool]]` tables read it.

use serde_json::Value;
use skillrein_core::{
    gate::{Call, Guard, Target},
    model::{Kind, Scope},
};

use super::Session;

impl Session<'_> {
    /// What the policy says that this call amounts to. A `deny` on the tool's name still holds.
    pub(super) fn invocation(&self, name: &str, arguments: &Value) -> Result<Call, String> {
        let plain = Call::new(Kind::ToolInvoke, Target::Name(name.to_owned()));
        let mapped = self.boot.tools.iter().find_map(|it| it.apply(name, arguments));
        let table = self.gate.table();
        let Some(mapped) = mapped.filter(|_| table.denial(&plain).is_none()) else {
            return Ok(plain);
        };
        let capability =
            mapped.map_err(|why| format!("the policy maps {name} by its arguments, and {why}"))?;
        let target = match capability.scope().clone() {
            Scope::Budget { token, amount } => Target::Payment { token, amount },
            Scope::Names(name) => Target::Name(name.as_str().to_owned()),
            _ => return Ok(plain),
        };
        let guard = if table.is_routine(&plain) { Guard::None } else { Guard::Asked };
        Ok(Call { kind: capability.kind(), target, guard })
    }
}
