//! `skillrein secret`.

use std::path::{self, PathBuf};

use serde_json::json;
use skillrein_core::{
    base::{
        Context, Error, Result,
        files::{self, Lock},
        home::Home,
        text::{note, say},
    },
    model::{
        HostPattern,
        credential::{Binding, SECRET_GRANT, SecretName, SecretsFile, Shape, Source},
        secrets,
        services::Service,
    },
};
use skillrein_runtime::secret_value;

use super::print_json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say where a credential comes from, and which hosts it may be sent to
    Add(AddArgs),
    /// List the credentials, without their values
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Forget a credential
    Remove { name: String },
}

#[derive(clap::Args)]
pub struct AddArgs {
    /// The variable that commands look for it in, such as EXAMPLE_API_KEY
    name: String,
    /// A host that it may be sent to, over HTTPS unless you give a port [default: those that it
    /// has, or a well-known service's own]
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    /// Read it from this file [default: from the variable NAME]
    #[arg(long, conflicts_with = "command")]
    file: Option<PathBuf>,
    /// Take it from what this line of shell prints, such as 'pass show example'
    #[arg(long, value_name = "CMD")]
    command: Option<String>,
    /// Also put it into this parameter of a URL's query
    #[arg(long, value_name = "PARAMETER")]
    query: Option<String>,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let home = Home::from_env()?;
        match self {
            Self::Add(args) => add(&home, args),
            Self::List { json } => list(&home, json),
            Self::Remove { name } => remove(&home, &name_of(&name)?),
        }
    }
}

/// Not by clap, whose complaint would quote a value that was given by mistake.
fn name_of(text: &str) -> Result<SecretName> {
    let is_value = secrets::find(text).is_some();
    (if is_value { "" } else { text }).parse().map_err(Error::input)
}

fn host_of(text: &str) -> Result<HostPattern> {
    text.parse().map_err(|_| {
        Error::input(format!("`{}` is not a host", secrets::redact(text)))
            .help("give each with no scheme and no path, as in --host api.example.com --host 127.0.0.1:8080")
    })
}

fn add(home: &Home, AddArgs { name, hosts, file, command, query }: AddArgs) -> Result<()> {
    let name = name_of(&name)?;
    if skillrein_sandbox::is_reserved_variable(name.as_str()) {
        return Err(Error::input(format!("commands need {name} itself, so it cannot be a secret"))
            .help("give the variable that holds the key, such as EXAMPLE_API_KEY"));
    }
    let is_parameter = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.$".contains(c))
    };
    if !query.as_deref().is_none_or(is_parameter) {
        return Err(
            Error::input("--query takes a parameter's name alone").help("write --query key")
        );
    }
    let known = Service::of_variable(name.as_str()).map(|it| it.binding(name.as_str()));
    let (mut binding, earlier) =
        (known.unwrap_or_default(), SecretsFile::load(home)?.secrets.remove(&name));
    if let Some(Binding { hosts, query, .. }) = earlier.clone().filter(|_| hosts.is_empty()) {
        binding = Binding { hosts, query, ..Binding::default() };
    } else if !hosts.is_empty() {
        let hosts = hosts.iter().map(|text| host_of(text)).collect::<Result<_>>()?;
        binding = Binding { hosts, query: binding.query, ..Binding::default() };
    }
    if binding.hosts.is_empty() || binding.hosts.iter().any(HostPattern::is_any) {
        return Err(Error::input(format!("{name} needs the hosts that it may be sent to"))
            .help("name each, as in --host api.example.com"));
    }
    binding.query = query.or(binding.query);
    if let Some(file) = file {
        binding.source = Source::File(path::absolute(&file).at("resolve", &file)?);
    } else if let Some(line) = command {
        binding.source = Source::Command(line);
    }
    match (secret_value::read(&name, &binding.source, None), &binding.source) {
        (Ok(value), Source::Command(line)) if line.contains(&value) => {
            return Err(Error::input("that command holds the value, and skillrein stores none")
                .help("put it in a file that only you can read, and name that with --file"));
        }
        (Ok(value), source) if value.starts_with(&format!("{name}=")) => {
            return Err(Error::input(format!("{source} gives `{name}=` before the value"))
                .help("it must give the value alone"));
        }
        (Ok(value), _) => binding.shape = Shape::of(&value),
        (Err(error), Source::Variable) => note!("note: for now, {}", error.message),
        (Err(error), _) => return Err(error),
    }
    let line = describe(&name, &binding);
    change(home, |file| {
        file.secrets.insert(name.clone(), binding);
        Ok(())
    })?;
    say!("{line}");
    if let Some(earlier) = earlier.map(|it| describe(&name, &it)).filter(|it| *it != line) {
        say!("This replaces: {earlier}");
    }
    say!("To let a skill use it, approve that with --add-cap 'tool.invoke({SECRET_GRANT}{name})'.");
    Ok(())
}

fn list(home: &Home, as_json: bool) -> Result<()> {
    let all = SecretsFile::load(home)?.secrets;
    if as_json {
        let row = |(name, it): (&SecretName, &Binding)| json!({"name": name, "hosts": it.hosts, "source": it.source, "query": it.query});
        return print_json(&Vec::from_iter(all.iter().map(row)));
    }
    if all.is_empty() {
        say!(
            "No secrets yet. A well-known service's key needs only a grant; `secret add` adds others."
        );
    }
    all.iter().for_each(|(name, binding)| say!("{}", describe(name, binding)));
    Ok(())
}

fn remove(home: &Home, name: &SecretName) -> Result<()> {
    change(home, |file| {
        file.secrets.remove(name).map(drop).ok_or_else(|| {
            Error::input(format!("there is no secret {name}"))
                .help("`skillrein secret list` names them")
        })
    })?;
    say!("removed {name}; sessions that are running keep it until they end");
    Ok(())
}

fn describe(name: &SecretName, binding: &Binding) -> String {
    let hosts = Vec::from_iter(binding.hosts.iter().map(HostPattern::to_string)).join(", ");
    format!("{name}  from {}, only to {hosts}", binding.source)
}

fn change(home: &Home, edit: impl FnOnce(&mut SecretsFile) -> Result<()>) -> Result<()> {
    files::private_dir(&home.config)?;
    let _lock = Lock::exclusive(&home.config.join(".secrets.lock"))?;
    let mut file = SecretsFile::load(home)?;
    edit(&mut file)?;
    let text = toml::to_string(&file).map_err(Error::runtime)?;
    files::replace(&SecretsFile::path(home), text.as_bytes(), 0o600)
}
