//! Variables. Scopes refer to one another by index, so closures make no cycles.

use std::{collections::HashMap, iter, sync::Arc};

use super::value::{ScopeId, Value};

#[derive(Default)]
struct Scope {
    parent: Option<ScopeId>,
    variables: HashMap<Arc<str>, Value>,
}

#[derive(Default)]
pub struct Scopes(Vec<Scope>);

impl Scopes {
    pub fn open(&mut self, parent: Option<ScopeId>) -> ScopeId {
        self.0.push(Scope { parent, variables: HashMap::new() });
        ScopeId(self.0.len() - 1)
    }

    /// Frees a scope that no closure or object holds, and those opened after it.
    pub fn close(&mut self, scope: ScopeId) {
        self.0.truncate(scope.0);
    }

    pub fn own(&self, scope: ScopeId, name: &str) -> Option<&Value> {
        self.0.get(scope.0)?.variables.get(name)
    }

    /// The nearest scope that has this variable, or else the outermost.
    pub fn owner(&self, scope: ScopeId, name: &str) -> ScopeId {
        let mut owner = scope;
        for next in iter::successors(Some(scope), |id| self.0.get(id.0)?.parent).take(256) {
            owner = next;
            if self.own(next, name).is_some() {
                break;
            }
        }
        owner
    }

    pub fn get(&self, scope: ScopeId, name: &str) -> Option<&Value> {
        self.own(self.owner(scope, name), name)
    }

    pub fn values(&self, scope: ScopeId) -> impl Iterator<Item = &Value> {
        let mut all = Vec::from_iter(self.0.get(scope.0).into_iter().flat_map(|it| &it.variables));
        // A taint keeps only its first few marks, so the order must not be the hash's.
        all.sort_by_key(|(name, _)| *name);
        all.into_iter().map(|(_, value)| value)
    }

    pub fn set(&mut self, scope: ScopeId, name: Arc<str>, value: Value) {
        if let Some(scope) = self.0.get_mut(scope.0) {
            scope.variables.insert(name, value);
        }
    }
}
