//! The clients' secrets, which can be added, rotated and removed while the Guardian runs.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use skillrein_core::base::{Context, Error, Result, stamp::Stamp};

use crate::wire::{
    Name,
    envelope::Signature,
    signing::{ALGORITHM, Secret, SessionKey},
};

pub struct KeyFiles {
    /// A key id, and the file of its secret.
    pub single: Option<(Name, PathBuf)>,
    /// Holds `ID.key` for each client.
    pub folder: Option<PathBuf>,
}

/// The secret that the one in `file` replaced. It is accepted until it is deleted.
pub fn previous(file: &Path) -> PathBuf {
    file.with_added_extension("previous")
}

struct Client {
    secrets: Vec<Secret>,
    stamps: [Option<Stamp>; 2],
}

pub struct Keyring {
    files: KeyFiles,
    clients: RwLock<HashMap<Name, Arc<Client>>>,
}

impl Keyring {
    pub fn open(files: KeyFiles) -> Result<Self> {
        let keyring = Self { files, clients: RwLock::default() };
        keyring.reload()?;
        Ok(keyring)
    }

    /// The key of the session that made this signature, if one of ours did.
    pub fn verify(
        &self,
        signature: &Signature,
        session: &str,
        signed: &[u8],
    ) -> Option<(Name, SessionKey)> {
        let id = signature.key_id.parse().ok().filter(|_| signature.algorithm == ALGORITHM)?;
        let client = self.get(&id)?;
        let mut keys = client.secrets.iter().filter_map(|secret| secret.session_key(session));
        keys.find(|key| key.verifies(signed, &signature.value)).map(|key| (id, key))
    }

    fn get(&self, id: &Name) -> Option<Arc<Client>> {
        self.clients.read().unwrap_or_else(PoisonError::into_inner).get(id).cloned()
    }

    /// A secret that can no longer be read is no longer accepted.
    pub fn reload(&self) -> Result<()> {
        let (mut clients, mut outcome) = (HashMap::new(), Ok(()));
        let listed = self.list().unwrap_or_else(|error| {
            outcome = Err(error);
            Vec::new()
        });
        for (id, file) in listed.into_iter().chain(self.files.single.clone()) {
            match self.read(&id, &file) {
                Ok(client) => _ = clients.insert(id, client),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        *self.clients.write().unwrap_or_else(PoisonError::into_inner) = clients;
        outcome
    }

    fn list(&self) -> Result<Vec<(Name, PathBuf)>> {
        let Some(folder) = &self.files.folder else { return Ok(Vec::new()) };
        let entries =
            fs::read_dir(folder).at("list the keys in", folder).map_err(Error::blame_input)?;
        let named = |path: PathBuf| {
            Some((path.file_name()?.to_str()?.strip_suffix(".key")?.parse().ok()?, path))
        };
        Ok(entries.flatten().filter_map(|entry| named(entry.path())).collect())
    }

    fn read(&self, id: &Name, file: &Path) -> Result<Arc<Client>> {
        let (now, old) = (Stamp::at(file), Stamp::at(&previous(file)));
        let stamps = [now, old];
        // A pipe can be read only once.
        let is_pipe = || now.is_some() && !file.is_file();
        if let Some(known) = self.get(id).filter(|client| client.stamps == stamps || is_pipe()) {
            return Ok(known);
        }
        let mut secrets = Secret::read(file)?;
        if old.is_some() {
            secrets.extend(Secret::read(&previous(file))?);
        }
        Ok(Arc::new(Client { secrets, stamps }))
    }
}
