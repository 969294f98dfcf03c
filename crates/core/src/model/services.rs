//! Well-known services. Their hosts are not a skill's to choose.

use super::{
    credential::{Binding, Source},
    logins,
};

pub struct Service {
    /// The variables that hold its key. Its libraries read the first.
    variables: &'static str,
    hosts: &'static str,
    /// Its libraries, as Python and JavaScript import them.
    libraries: &'static str,
    /// The parameter of a query that takes the key too.
    query: Option<&'static str>,
    /// If it serves agents' models, the variables that name another endpoint for it.
    pub model_endpoints: Option<&'static [&'static str]>,
}

const fn service(variables: &'static str, hosts: &'static str, libraries: &'static str) -> Service {
    Service { variables, hosts, libraries, query: None, model_endpoints: None }
}

pub static SERVICES: [Service; 43] = [
    service("OPENAI_API_KEY", "api.openai.com", "openai")
        .of_models(&["OPENAI_BASE_URL", "OPENAI_API_BASE"]),
    service("ANTHROPIC_API_KEY", "api.anthropic.com", "anthropic @anthropic-ai/sdk")
        .of_models(&["ANTHROPIC_BASE_URL"]),
    service(
        "GEMINI_API_KEY GOOGLE_API_KEY GOOGLE_GENERATIVE_AI_API_KEY",
        "generativelanguage.googleapis.com",
        "google.genai google.generativeai @google/genai @google/generative-ai",
    )
    .in_query("key")
    .of_models(&[]),
    service("OPENROUTER_API_KEY", "openrouter.ai", "").of_models(&[]),
    service("GROQ_API_KEY", "api.groq.com", "groq groq-sdk").of_models(&[]),
    service("MISTRAL_API_KEY", "api.mistral.ai", "mistralai @mistralai/mistralai").of_models(&[]),
    service("XAI_API_KEY", "api.x.ai", "").of_models(&[]),
    service("DEEPSEEK_API_KEY", "api.deepseek.com", "").of_models(&[]),
    service("TOGETHER_API_KEY", "api.together.xyz api.together.ai", "together-ai"),
    service("PERPLEXITY_API_KEY", "api.perplexity.ai", ""),
    service("CO_API_KEY COHERE_API_KEY", "api.cohere.com api.cohere.ai", "cohere cohere-ai"),
    service(
        "HF_TOKEN HUGGING_FACE_HUB_TOKEN HUGGINGFACE_TOKEN",
        "huggingface.co router.huggingface.co",
        "",
    ),
    service("REPLICATE_API_TOKEN", "api.replicate.com", "replicate"),
    service("FAL_KEY", "fal.run queue.fal.run", "fal_client @fal-ai/client"),
    service("ELEVENLABS_API_KEY", "api.elevenlabs.io", "elevenlabs @elevenlabs/elevenlabs-js"),
    service("DEEPGRAM_API_KEY", "api.deepgram.com", "deepgram @deepgram/sdk"),
    service("TAVILY_API_KEY", "api.tavily.com", "tavily @tavily/core"),
    service("EXA_API_KEY", "api.exa.ai", "exa_py exa-js"),
    service("BRAVE_API_KEY BRAVE_SEARCH_API_KEY", "api.search.brave.com", ""),
    service("FIRECRAWL_API_KEY", "api.firecrawl.dev", "firecrawl @mendable/firecrawl-js"),
    service("SERPAPI_API_KEY SERPAPI_KEY", "serpapi.com", "serpapi").in_query("api_key"),
    service("WANDB_API_KEY", "api.wandb.ai", "wandb"),
    service("GH_TOKEN GITHUB_TOKEN", "api.github.com github.com uploads.github.com", ""),
    service("GITLAB_TOKEN", "gitlab.com", ""),
    service(
        "SLACK_BOT_TOKEN SLACK_USER_TOKEN SLACK_TOKEN",
        "slack.com www.slack.com files.slack.com",
        "slack_sdk @slack/web-api",
    ),
    service("STRIPE_SECRET_KEY STRIPE_API_KEY", "api.stripe.com", "stripe"),
    service(
        "NOTION_TOKEN NOTION_API_KEY NOTION_KEY",
        "api.notion.com",
        "notion_client @notionhq/client",
    ),
    service("LINEAR_API_KEY LINEAR_API_TOKEN", "api.linear.app", "@linear/sdk"),
    service(
        "GOOGLE_PLACES_API_KEY GOOGLE_MAPS_API_KEY",
        "places.googleapis.com maps.googleapis.com routes.googleapis.com",
        "googlemaps",
    )
    .in_query("key"),
    service("YOUTUBE_API_KEY", "www.googleapis.com youtube.googleapis.com", "").in_query("key"),
    service("DISCORD_TOKEN DISCORD_BOT_TOKEN", "discord.com", ""),
    service("TWILIO_AUTH_TOKEN", "api.twilio.com", "twilio"),
    service("TODOIST_API_TOKEN TODOIST_API_KEY", "api.todoist.com", "todoist_api_python"),
    service("AIRTABLE_API_KEY AIRTABLE_TOKEN", "api.airtable.com", "pyairtable airtable"),
    service("SUPABASE_ACCESS_TOKEN", "api.supabase.com", ""),
    service("SENDGRID_API_KEY", "api.sendgrid.com", "sendgrid @sendgrid/mail"),
    service("RESEND_API_KEY", "api.resend.com", "resend"),
    service("CLOUDFLARE_API_TOKEN", "api.cloudflare.com", ""),
    service("VERCEL_TOKEN", "api.vercel.com", ""),
    service("NPM_TOKEN NODE_AUTH_TOKEN", "registry.npmjs.org", ""),
    service("TWINE_PASSWORD UV_PUBLISH_TOKEN", "upload.pypi.org", ""),
    service("CARGO_REGISTRY_TOKEN", "crates.io", ""),
    service("AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID AWS_SESSION_TOKEN", "*.amazonaws.com", ""),
];

impl Service {
    const fn in_query(self, parameter: &'static str) -> Self {
        Self { query: Some(parameter), ..self }
    }

    const fn of_models(self, endpoints: &'static [&'static str]) -> Self {
        Self { model_endpoints: Some(endpoints), ..self }
    }

    pub fn of_variable(name: &str) -> Option<&'static Self> {
        SERVICES.iter().find(|service| service.variables().any(|known| known == name))
    }

    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        self.variables.split_whitespace()
    }

    pub fn hosts(&self) -> impl Iterator<Item = &'static str> {
        self.hosts.split_whitespace()
    }

    pub fn libraries(&self) -> impl Iterator<Item = &'static str> {
        self.libraries.split_whitespace()
    }

    /// For its key in the variable `name`. Unless that is set, a login of the person's stands in.
    pub fn binding(&self, name: &str) -> Binding {
        let source = match std::env::var_os(name) {
            None if self.variables.starts_with("GH_TOKEN") && logins::has_gh() => {
                Source::Command("gh auth token --hostname github.com".into())
            }
            None if logins::registry_token(name).is_some() => Source::Login,
            _ => Source::Variable,
        };
        Binding {
            hosts: self.hosts().flat_map(str::parse).collect(),
            source,
            query: self.query.map(str::to_owned),
            ..Binding::default()
        }
    }
}
