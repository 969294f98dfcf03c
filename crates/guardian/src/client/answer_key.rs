//! Which key an operator's tools expect a Guardian's answers to be signed with.

use skillrein_core::{
    base::{Error, Result, files, home::Home, text::note},
    model::Endpoint,
    trust::{OwnKey, PublicKey},
};
use url::Url;

/// In the configuration folder. It has a file for each address, with one public key to a line.
const FOLDER: &str = "guardians";

/// Accepts the key that the Guardian at `url` has `shown`, or says why not. `None` is for HTTPS,
/// where its certificate has been checked instead.
pub fn accept(home: &Home, url: &Url, shown: Option<PublicKey>) -> Result<Option<PublicKey>> {
    if url.scheme() == "https" {
        return Ok(None);
    }
    let (Some(shown), Some(endpoint)) = (shown, Endpoint::of_url(url)) else {
        return Err(Error::check(format!("the Guardian at {url} does not sign its answers"))
            .help("upgrade it, or reach it over HTTPS"));
    };
    let file = home.config.join(FOLDER).join(format!("{endpoint}.pub"));
    let listed = files::read_text(&file)?;
    let is_shown = |key: PublicKey| key.id() == shown.id();
    let mut known =
        listed.iter().flat_map(|text| text.lines()).filter_map(|line| line.parse().ok());
    if OwnKey::Log.public(home)?.is_some_and(is_shown) || known.any(is_shown) {
        return Ok(Some(shown));
    }
    // No network lies between, so its first answer is taken at its word, as ssh does.
    if listed.is_none() && endpoint.is_loopback() {
        files::private_dir(files::parent(&file))?;
        files::replace(&file, format!("{shown}\n").as_bytes(), 0o600)?;
        note!("skillrein: from now on the Guardian at {endpoint} must sign with {}", shown.id());
        return Ok(Some(shown));
    }
    Err(Error::check(format!(
        "the Guardian at {url} signs with {}, which you do not trust",
        shown.id()
    ))
    .help(format!(
        "reach it over HTTPS, or add the line in the serving account's log_ed25519.pub to {}",
        file.display()
    )))
}
