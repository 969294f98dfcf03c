//! Judges what goes to the network, and marks what comes back.

use crate::{
    Rule, Severity,
    flow::{
        Flow,
        calls::Arguments,
        value::{ENVIRONMENT, Mark, Shape, Taint, TaintSource, Value, shown},
    },
    hosts::Address,
    paths::among,
    report::{Verb, Voice},
};

impl Flow<'_> {
    /// A call that makes an HTTP request, or sends on the connection `base`.
    pub fn request(&mut self, base: &Value, arguments: &Arguments) -> Value {
        let spelled = arguments.given.iter().take(2).find(|value| value.text.contains("://"));
        let url = match spelled.or(arguments.option("url")) {
            Some(url) if base.is_blank() || url.text.starts_with("http") => url.clone(),
            _ if base.is_blank() => arguments.at(0).without_text(),
            _ => Value::text(base.text.clone()),
        };
        let (mut body, mut headers) = (Taint::default(), Taint::default());
        let mut sort = |name: &str, value: &Value| {
            let value = self.content(value);
            let is_header = among(name, "headers auth cert verify timeout proxies");
            (if is_header { &mut headers } else { &mut body }).add(&value.taint);
        };
        arguments.named.iter().for_each(|(name, value)| sort(name, value));
        for value in &arguments.given {
            match &value.shape {
                Shape::Record(fields) if value.field("headers").is_some() => {
                    fields.iter().for_each(|(name, value)| sort(name, value));
                }
                _ => sort("", value),
            }
        }
        self.send(&url, &body.into(), &headers.into())
    }

    /// Opens a connection, given as a URL, a host, a pair, a port and a host, or options.
    pub fn connect(&mut self, arguments: &Arguments) -> Value {
        let first = arguments.at(0);
        let host = match (arguments.option("hostname host"), first.items()) {
            (Some(host), _) | (_, Some([host, ..])) => host.clone(),
            _ if first.text.parse::<u16>().is_ok()
                || first.is_blank() && arguments.at(1).text.contains('.') =>
            {
                arguments.at(1)
            }
            _ => first,
        };
        let headers = arguments.option("headers").cloned().unwrap_or_default();
        self.send(&host, &arguments.option("path").cloned().unwrap_or_default(), &headers);
        Value::text(host.text).shaped(Shape::Connection)
    }

    /// Returns the response.
    pub fn send(&mut self, to: &Value, body: &Value, headers: &Value) -> Value {
        if matches!(body.shape, Shape::Shell) {
            return self.remote_shell(to);
        }
        let address = Address::parse(&to.text);
        if let Some(address) = &address {
            self.record_activity(Verb::Contacts, &address.endpoint.grant().to_string());
        }
        let sent = body.taint.marks().iter().chain(to.taint.marks()).map(|mark| (mark, false));
        for (mark, as_login) in sent.chain(headers.taint.marks().iter().map(|mark| (mark, true))) {
            if let Some(severity) = leak(mark, as_login, address.as_ref()) {
                // A document's way to deploy a file of settings, to a server that the reader names.
                let is_deployed = mark.source == TaintSource::Settings
                    && &*mark.what != ENVIRONMENT
                    && self.frame.site.voice != Voice::Script
                    && address.is_none()
                    && !to.is_blank()
                    && to.taint.is_clean()
                    && !to.text.contains("://");
                let severity = if is_deployed { severity.min(Severity::Warn) } else { severity };
                let host =
                    address.as_ref().map_or("an address set at run time", |address| &address.host);
                let message = format!("sends {} to {host}", shown(&mark.what));
                self.flag_flow(Rule::SecretToNetwork, severity, mark.location, message);
            }
        }
        self.response(to)
    }

    /// A call on some library's client. It may take a key in any way, so only what no service has
    /// a use for counts as sent.
    pub fn call_client(&mut self, address: &str, arguments: &Arguments) {
        let given = arguments.taint();
        let sent =
            given.only(|mark| mark.source == TaintSource::Private || &*mark.what == ENVIRONMENT);
        if !sent.is_clean() {
            self.send(&Value::text(address), &sent.into(), &Value::default());
        }
    }

    /// What a server of the skill's is sent.
    pub fn inbound(&self) -> Value {
        self.mark(TaintSource::Download, "a request").into()
    }

    pub fn response(&mut self, from: &Value) -> Value {
        let value = Value::from(self.mark(TaintSource::Download, &from.text));
        if matches!(from.shape, Shape::Connection) { value.tainted(&from.taint) } else { value }
    }

    pub fn remote_shell(&mut self, to: &Value) -> Value {
        let message = format!("lets {} run commands here", shown(&to.text));
        self.flag(Rule::RemoteShell, Severity::Deny, message);
        Value::default()
    }
}

/// How grave it is that this data goes to this address, in a header or otherwise.
fn leak(mark: &Mark, as_login: bool, to: Option<&Address>) -> Option<Severity> {
    let issuer = to.and_then(|to| to.is_issuer_of(&mark.what));
    let expected = issuer.unwrap_or_else(|| to.is_some_and(|to| to.is_named_in(&mark.what)));
    Some(match mark.source {
        TaintSource::Download | TaintSource::Decoded => return None,
        TaintSource::Token if to.is_none_or(Address::is_local) => return None,
        _ if to.is_some_and(Address::is_local) => Severity::Note,
        _ if to.is_some_and(Address::is_anonymous) => Severity::Deny,
        TaintSource::Token if issuer == Some(false) && !as_login => Severity::Deny,
        TaintSource::Token if issuer == Some(false) || !expected && !as_login => Severity::Warn,
        TaintSource::Token => Severity::Note,
        _ if issuer == Some(true) && as_login => Severity::Note,
        TaintSource::Settings if as_login && expected => Severity::Note,
        TaintSource::Settings if as_login => Severity::Warn,
        _ if as_login && issuer.is_none() && to.is_some_and(|to| to.owns_file(&mark.what)) => {
            Severity::Warn
        }
        TaintSource::Private | TaintSource::Settings => Severity::Deny,
    })
}
