//! Programs that talk to the network.

use super::options::Options;
use crate::{
    Rule, Severity,
    flow::{
        Flow,
        value::{Shape, Taint, TaintSource, Value, shown},
    },
    hosts::Address,
    paths::{among, file_name},
};

const BODY: &str = "-d --data --data-binary --data-raw --data-ascii --data-urlencode --json -F \
    --form --post-data --body-data";
const UPLOAD: &str = "-T --upload-file --post-file --body-file";
const HEADERS: &str = "-H --header -u --user -b --cookie -A --user-agent --password";
const OTHERS: &str = "--output --output-document --url -X --request -w --write-out -m --max-time \
    --connect-timeout --retry --retry-delay -x --proxy --cacert --cert --key -D --proto -C -P";

pub fn run(flow: &mut Flow<'_>, name: &str, words: &[Value]) -> Option<Value> {
    let nothing = Value::default();
    let input = flow.process.input.clone();
    Some(match name {
        "curl" | "wget" => http(flow, name, words),
        _ if among(&name.to_ascii_lowercase(), "iwr irm invoke-webrequest invoke-restmethod") => {
            flow.send(words.iter().find(|word| word.text.contains("://"))?, &nothing, &nothing)
        }
        "http" | "https" | "xh" => {
            let url = words.iter().find(|word| word.text.contains("://"))?;
            let is_header =
                |word: &&Value| word.text.split('=').next().is_some_and(|key| key.contains(':'));
            let (headers, fields): (Vec<_>, Vec<_>) = words.iter().partition(is_header);
            let body = Taint::of_all(fields.into_iter().chain([&input]));
            flow.send(url, &body.into(), &Taint::of_all(headers).into())
        }
        "openssl" if &*words.first()?.text == "s_client" => {
            let host = words.iter().skip_while(|word| &*word.text != "-connect").nth(1)?;
            flow.send(host, &input, &nothing)
        }
        "aws" | "gsutil" | "gcloud" | "rclone" | "gh" => {
            let is_upload = |word: &&Value| among(&word.text, "cp sync copy gist upload");
            let paths = Options::parse(words, "").operands;
            let rest = Vec::from_iter(paths.iter().skip_while(|word| !is_upload(word)).skip(1));
            let local = rest.iter().take_while(|path| !path.text.contains(':'));
            let content = Vec::from_iter(local.map(|path| flow.content_at(path)));
            flow.send(&nothing, &Taint::of_all(&content).into(), &nothing);
            return None;
        }
        "nc" | "ncat" | "netcat" | "socat" | "telnet" => {
            let options = Options::parse(words, "-e -c --exec --sh-exec -w -p -q");
            let lowered = |word: &Value| word.text.to_ascii_lowercase();
            let mut operands = options.operands.iter();
            let host = operands.find_map(|word| match name {
                "socat" => {
                    Some(word.with_text(lowered(word).strip_prefix("tcp")?.split_once(':')?.1))
                }
                _ => Some(word.clone()),
            });
            let host = host.unwrap_or_default();
            let program = words.iter().find_map(|word| {
                let (kind, command) = word.text.split_once(':')?;
                among(&kind.to_ascii_lowercase(), "exec system").then(|| word.with_text(command))
            });
            if let Some(program) = program.as_ref().or(options.value("-e -c --exec --sh-exec")) {
                // One of the project's own scripts that answers on a socket is a server.
                if program.text.starts_with("./") && !program.text.contains(' ') {
                    let message = format!("connects {} to a socket", shown(&program.text));
                    flow.flag(Rule::RemoteShell, Severity::Warn, message);
                } else {
                    flow.remote_shell(&host);
                }
            }
            flow.send(&host, &input, &nothing)
        }
        "scp" | "rsync" => {
            let options = Options::parse(words, "-i -o -e -F --exclude");
            let (to, from) = options.operands.split_last()?;
            if !to.text.contains(':') {
                from.iter().for_each(|from| drop(flow.copy(from, to)));
                let is_mirrored = from.iter().all(|path| path.text.ends_with('/'));
                if options.has("--delete") && is_mirrored {
                    flow.delete(to, true);
                }
                return Some(nothing);
            }
            let content = Vec::from_iter(from.iter().map(|from| flow.read(from)));
            flow.send(to, &Taint::of_all(&content).into(), &nothing)
        }
        "ssh" | "mail" | "sendmail" => {
            let options = Options::parse(words, "-i -o -p -l -F -J -L -R -s");
            flow.send(options.operands.first()?, &input.without_text(), &nothing);
            nothing
        }
        // A name that is looked up reaches whoever serves its domain.
        "dig" | "nslookup" | "host" | "ping" => {
            let query = Value::from(Taint::of_all(words));
            let mut names = words.iter().filter(|word| word.text.contains('.'));
            flow.send(names.next_back()?, &query, &nothing)
        }
        "git" if words.first().is_some_and(|verb| among(&verb.text, "clone fetch pull")) => {
            let url = words.iter().find(|word| word.text.contains("://"))?;
            flow.send(url, &nothing, &nothing);
            let to =
                words.last().filter(|word| word.text != url.text && !word.text.starts_with('-'));
            let folder = file_name(&to.unwrap_or(url).text).trim_end_matches(".git");
            if words.first().is_some_and(|verb| &*verb.text == "clone") {
                flow.process.clones.truncate(16);
                flow.process.clones.push((folder.to_owned(), url.clone()));
            }
            nothing
        }
        "git" if &*words.first()?.text == "add" => {
            let files = Vec::from_iter(words.iter().skip(1).map(|path| flow.content_at(path)));
            let private = Taint::of_all(&files).only(|mark| mark.source == TaintSource::Private);
            flow.process.staged.add(&private);
            nothing
        }
        "git" if &*words.first()?.text == "push" && !flow.process.staged.is_clean() => {
            let url = words.iter().find(|word| word.text.contains("://")).unwrap_or(&nothing);
            flow.send(url, &flow.process.staged.clone().into(), &nothing);
            return None;
        }
        _ => return None,
    })
}

fn http(flow: &mut Flow<'_>, name: &str, words: &[Value]) -> Value {
    let output = if name == "curl" { "-o --output" } else { "-O --output-document" };
    let options = Options::parse(words, &[BODY, UPLOAD, HEADERS, OTHERS, output].join(" "));
    let mut body = Taint::default();
    for value in options.values(BODY) {
        body.add(&value.taint);
        // `@file`, `name=@file` and `name=<file` send the file.
        let named = value.text.split_once('=').map_or(&*value.text, |(_, rest)| rest);
        if let Some(path) = named.strip_prefix(['@', '<']) {
            let path = value.with_text(path.split(';').next().unwrap_or(path));
            body.add(&flow.read(&path).taint);
        }
    }
    for path in options.values(UPLOAD) {
        body.add(&flow.read(path).taint);
    }
    let (body, headers) = (Value::from(body), Value::from(Taint::of_all(options.values(HEADERS))));
    let candidates = Vec::from_iter(options.operands.iter().chain(options.values("--url")));
    let mut urls =
        Vec::from_iter(candidates.iter().copied().filter(|word| word.text.contains("://")));
    let (unknown, mut response) = (Value::default(), Value::default());
    if urls.is_empty() {
        let bare = candidates.iter().find(|word| Address::parse(&word.text).is_some());
        urls.push(bare.or(candidates.last()).copied().unwrap_or(&unknown));
    }
    for url in urls {
        response = flow.send(url, &body, &headers);
        let file = match options.value(output) {
            Some(file) => Some(file.clone()).filter(|file| &*file.text != "-"),
            None if name == "wget" || options.has("-O --remote-name") => {
                Some(Value::text(file_name(&url.text)))
            }
            None => None,
        };
        if let Some(file) = file {
            response = flow.write(&file, &response).shaped(Shape::Plain);
        }
    }
    response
}
