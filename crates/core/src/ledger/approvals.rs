//! Approvals by name and digest, for a Guardian, which is shown no folder.

use std::path::{Path, PathBuf};

use super::{Ledger, history::Summary};
use crate::{
    base::{Error, Result, files},
    model::{Digest, Manifest, SkillName},
    skill::{SkillDir, Tree, is_all_in_digest},
    trust::{Refusal, Signed, Trust, Verified},
};

/// The ledger's copy of a digest.
pub enum Stored {
    Absent,
    /// Its digest was computed again, and differs.
    Damaged,
    Intact(PathBuf, Tree),
}

impl Ledger {
    pub fn names(&self) -> Vec<SkillName> {
        let name = |dir: &Path| dir.file_name()?.to_str()?.parse().ok();
        files::children(&self.dir.join("skills")).iter().filter_map(|dir| name(dir)).collect()
    }

    /// What each readable manifest that was accepted in this folder claims, the latest first. It
    /// proves nothing. Those of another skill with the same name are left out.
    pub fn manifests(&self, skill: &SkillDir) -> Vec<Manifest> {
        let Ok(history) = self.load_history(&skill.name) else { return Vec::new() };
        let read = |(number, _)| Some(history.signed(number).ok()?.claim().clone());
        history.at(&skill.path).filter_map(read).collect()
    }

    /// What the operator last approved in this folder, and in each folder of this name that is gone,
    /// the latest first. As with `manifests`, it proves nothing.
    pub fn left_behind(&self, skill: &SkillDir, trust: &Trust) -> Vec<(PathBuf, Manifest)> {
        let Ok(history) = self.load_history(&skill.name) else { return Vec::new() };
        let last = |place: PathBuf| {
            let (number, _) =
                history.at(&place).find(|(_, entry)| trust.root().is_operator(&entry.signer))?;
            Some((number, place, history.signed(number).ok()?.claim().clone()))
        };
        let places = history.places().filter(|place| *place == skill.path || !place.exists());
        let mut found = Vec::from_iter(places.filter_map(last));
        found.sort_by_key(|(number, place, _)| (*place == skill.path, *number));
        found.into_iter().rev().map(|(_, place, manifest)| (place, manifest)).collect()
    }

    /// Every approval under a name, with what the trust root now makes of it. The one that counts
    /// for a digest is its last. A publisher's manifest is nobody's approval.
    pub fn approvals(
        &self,
        name: &SkillName,
        trust: &Trust,
    ) -> Result<Vec<(Signed, Result<Verified, Refusal>)>> {
        let damaged = |refusal: Refusal| Error::check(refusal.message);
        let history = self.load_history(name).map_err(damaged)?;
        let is_own = |entry: &Summary| trust.root().is_operator(&entry.signer);
        // An operator whose key was replaced is no longer known as one, but is still listed.
        let is_stranger = |entry: &Summary| trust.root().get(&entry.signer).is_none();
        let mut entries = Vec::from_iter(history.entries());
        entries.retain(|(_, entry)| entry.locked || is_own(entry) || is_stranger(entry));
        entries.sort_by_key(|(number, entry)| (is_own(entry), *number));
        let check = |(number, entry): (u32, &Summary)| {
            let signed = history.signed(number).map_err(damaged)?;
            let verified = trust.verify(&signed, name, entry.digest);
            Ok((signed, verified))
        };
        entries.into_iter().map(check).collect()
    }

    /// Whether `copy` holds a version of this name that is still trusted, and nothing besides.
    pub fn is_trusted_copy(&self, name: &SkillName, copy: &Path, trust: &Trust) -> bool {
        let (Ok(history), Ok(tree)) = (self.load_history(name), self.read(copy)) else {
            return false;
        };
        let digest = tree.digest();
        let is_trusted = |number| {
            history.signed(number).is_ok_and(|signed| trust.verify(&signed, name, digest).is_ok())
        };
        history.entries().any(|(number, entry)| entry.digest == digest && is_trusted(number))
            && is_all_in_digest(copy)
    }

    pub fn stored(&self, digest: Digest) -> Stored {
        match self.store.get(digest) {
            Some((dir, tree)) => Stored::Intact(dir, tree),
            None if self.store.path(digest).exists() => Stored::Damaged,
            None => Stored::Absent,
        }
    }
}
