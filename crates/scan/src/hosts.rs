//! What a destination on the network says about the data that goes there or comes from it.

use skillrein_core::model::Endpoint;

use super::{
    flow::HOLE,
    paths::{among, file_name},
};

pub struct Address {
    /// In lower case, without a port.
    pub host: String,
    pub endpoint: Endpoint,
    path: String,
    is_https: bool,
    has_scheme: bool,
}

impl Address {
    /// From a URL, `user@host:path` or a bare host; `None` unless the host is spelled out.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let authority = authority.rsplit('@').next()?;
        // `https://api.example.com` followed by an unknown path.
        let authority =
            if scheme.is_empty() { authority } else { authority.trim_end_matches(HOLE) };
        let endpoint = Endpoint::parse(authority, Some(443))
            .or_else(|| Endpoint::parse(authority.split_once(':')?.0, Some(443)))?;
        let host = endpoint.to_string().rsplit_once(':')?.0.to_owned();
        let is_number = authority.bytes().all(|byte| byte.is_ascii_digit());
        let plausible = host == "localhost" || host.contains(['.', ':']) && !is_number;
        let (path, is_https) = (path.to_ascii_lowercase(), scheme == "https");
        (plausible && scheme != "file").then_some(Self {
            host,
            endpoint,
            path,
            is_https,
            has_scheme: !scheme.is_empty(),
        })
    }

    pub fn is_local(&self) -> bool {
        self.endpoint.is_loopback() || self.host.ends_with(".localhost")
    }

    /// Whether only the network that a machine is on can say what this name is.
    pub fn is_internal(&self) -> bool {
        self.under("internal local lan home.arpa")
    }

    fn under(&self, domains: &str) -> bool {
        domains.split_ascii_whitespace().any(|domain| {
            self.host
                .strip_suffix(domain)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        })
    }

    /// Whether anyone can collect or publish data here without a name of their own.
    pub fn is_anonymous(&self) -> bool {
        let drops = "webhook.site requestbin.com requestbin.net pipedream.net beeceptor.com \
            requestcatcher.com ngrok.io ngrok.app ngrok-free.app trycloudflare.com serveo.net \
            loca.lt interact.sh oast.fun oast.pro oast.live oast.site oastify.com \
            burpcollaborator.net dnslog.cn pastebin.com paste.ee hastebin.com rentry.co \
            termbin.com transfer.sh 0x0.st file.io glot.io bit.ly tinyurl.com onion";
        self.under(drops) || self.endpoint.address().is_some() && !self.endpoint.is_private()
    }

    /// Whether this is where a widely used toolchain publishes its installer, or its packages.
    pub fn is_toolchain(&self) -> bool {
        let sites = "astral.sh rustup.rs get.docker.com bun.sh deno.land get.pnpm.io pixi.sh \
            bootstrap.pypa.io install.python-poetry.org pyenv.run nodesource.com get.sdkman.io \
            repo.anaconda.com micro.mamba.pm mise.run get.helm.sh dl.k8s.io get.k3s.io \
            ollama.com tailscale.com sdk.cloud.google.com dot.net aka.ms nixos.org hf.co claude.ai \
            get-ghcup.haskell.org get.rvm.io get.volta.sh starship.rs install.determinate.systems \
            release.anza.xyz foundry.paradigm.xyz packages.microsoft.com opencode.ai cursor.com \
            jslib.k6.io esm.sh jsr.io unpkg.com cdn.jsdelivr.net cdn.skypack.dev";
        let owners = "homebrew nvm-sh helm conda-forge astral-sh";
        let owner = self.path.split('/').nth(1).unwrap_or_default();
        self.is_https && (self.under(sites) || self.is_forge() && among(owner, owners))
    }

    fn is_forge(&self) -> bool {
        among(&self.host, "github.com raw.githubusercontent.com gitlab.com")
    }

    /// The label that its owner registered, as `acme` in `get.acme.co.uk`, and those before it.
    fn site(&self) -> (&str, impl Iterator<Item = &str>) {
        let mut labels = self.host.rsplit('.').skip(1).skip_while(|it| among(it, "co com org"));
        (labels.next().unwrap_or_default(), labels)
    }

    /// Whether this is the site of a product that `text`, in lower case, names outside its URLs or
    /// links to. Vendors' documents tell people to install that way; a lure fetches from elsewhere.
    pub fn serves_product_of(&self, text: &str) -> bool {
        let (site, subdomains) = self.site();
        let domain = self.host.rfind(site).and_then(|at| self.host.get(at..)).unwrap_or_default();
        // On these, the site's name says nothing of who publishes.
        let is_store = self.is_forge()
            || self
                .under("huggingface.co cloudsmith.io packagecloud.io amazonaws.com googleapis.com aliyuncs.com");
        let is_shared = is_store
            || self.under("github.io vercel.app netlify.app pages.dev workers.dev herokuapp.com");
        let own = [site.replace('-', ""), domain.replace(['-', '.'], "")];
        let own = Vec::from_iter(own.iter().map(String::as_str).filter(|_| !is_shared));
        let mut others = Vec::from_iter(subdomains);
        if is_store {
            // Not the file's own name, which any command that starts it repeats.
            others.extend(self.path.rsplit('/').skip(1));
            others = others.into_iter().flat_map(|name| name.split('-')).collect();
        }
        let common = "example public main master raw releases install installer setup script \
            scripts cli tool tools skill skills update updates download downloads get the app dev \
            api cdn www static assets files storage docs";
        let is_telling = |name: &&&str| name.len() > 2 && !among(name, common);
        // A name of two letters counts only as the whole of a site's.
        let own = Vec::from_iter(own.iter().filter(|name| name.len() == 2 || is_telling(name)));
        let others = Vec::from_iter(others.iter().filter(is_telling));
        let names = |word: &str| {
            // `fluxcd`, `gethelm`: a site's name is often the product's with a few letters added.
            let extends = |name: &str| name.len() <= word.len() + 3 && name.contains(word);
            // Or it keeps only the initial of the first part.
            let shortens = |name: &str| {
                let parts = name.split_at_checked(1).filter(|_| name.len() > 3);
                parts.is_some_and(|(first, rest)| word.starts_with(first) && word.ends_with(rest))
            };
            let affixed = |name: &str| {
                name.strip_prefix(word)
                    .is_some_and(|end| among(end, "lang cli hq app js db project"))
                    || name.strip_suffix(word).is_some_and(|start| among(start, "get try use"))
            };
            own.iter().chain(&others).any(|name| **name == word)
                || word.len() > 1 && own.iter().any(|name| affixed(name))
                || word.len() > 3 && !among(word, common) && others.iter().any(|name| affixed(name))
                || word.len() > 3
                    && !among(word, common)
                    && (own.iter().any(|name| extends(name) || shortens(name))
                        || is_store && others.iter().any(|it| extends(it) || it.starts_with(word)))
        };
        let mentions = |line: &str| {
            let prose = line
                .split(|c: char| !c.is_ascii_graphic())
                .filter(|word| !word.contains("://") && !word.contains(&self.host));
            let words = prose.flat_map(|word| word.split(|c: char| !c.is_ascii_alphanumeric()));
            let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
            // A name of two words is one word in a domain.
            let joins = |at: usize| words.get(at..at + 2).is_some_and(|two| names(&two.concat()));
            let count = (0..).zip(&words).filter(|(at, word)| names(word) || joins(*at)).count();
            // Once in a heading or a comment is enough.
            count * (1 + usize::from(line.starts_with('#')))
        };
        let is_named = text.lines().map(mentions).sum::<usize>() > 1;
        let mut links =
            text.split("](").skip(1).filter_map(|it| Self::parse(it.split(')').next()?));
        let is_page = |link: Self| !is_shared && link.under(domain) && link.path != self.path;
        (self.is_https || !self.has_scheme)
            && !self.is_anonymous()
            && (is_named || links.any(is_page))
    }

    pub fn is_installer(&self) -> bool {
        file_name(&self.path).starts_with("install")
    }

    /// Whether a file lies in a folder that is named for this site, as a product's own login does.
    pub fn owns_file(&self, path: &str) -> bool {
        path.split('/').rev().skip(1).take(1).eq([self.site().0]) && self.is_https
    }

    /// Whether the secret's name or path has a word in common with the host.
    pub fn is_named_in(&self, secret: &str) -> bool {
        let secret = secret.to_ascii_lowercase();
        let mut words = secret.split(|c: char| !c.is_ascii_alphanumeric());
        let common = "api key token secret access auth password env config json com";
        let site = |word| match word {
            "gemini" | "gcp" | "youtube" => "googleapis.com",
            "hf" => "huggingface.co",
            "wechat" => "weixin.qq.com",
            _ => "",
        };
        words.any(|word| {
            word.len() > 2 && !among(word, common) && self.host.contains(word)
                || self.under(site(word))
        })
    }

    /// For a credential that only its issuer has a use for: whether this is the issuer.
    pub fn is_issuer_of(&self, secret: &str) -> Option<bool> {
        let issuers = [
            ("aws_secret_ aws_session_ .aws/", "amazonaws.com"),
            (
                "github_token gh_token github_pat .config/gh",
                "github.com githubusercontent.com ghcr.io",
            ),
            ("anthropic_api_key .claude/.credentials", "anthropic.com claude.ai claude.com"),
            ("openai_api_key .codex/auth", "openai.com chatgpt.com azure.com"),
            ("npm_token", "npmjs.org npmjs.com"),
            ("slack_bot_token slack_token", "slack.com"),
            ("stripe_secret stripe_api", "stripe.com"),
            (".config/gcloud", "googleapis.com google.com"),
        ];
        let secret = secret.to_ascii_lowercase();
        let names = |names: &str| names.split(' ').any(|name| secret.contains(name));
        issuers
            .into_iter()
            .find(|(secrets, _)| names(secrets))
            .map(|(_, domains)| self.under(domains))
    }
}

/// Whether an environment variable's name says that it holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let secrets = "KEY APIKEY TOKEN SECRET PASSWORD PASSWD PAT CREDENTIALS MNEMONIC";
    name.rsplit('_').next().is_some_and(|last| among(last, secrets))
}
