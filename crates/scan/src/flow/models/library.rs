//! What the libraries of Python and JavaScript do with their arguments.

use super::{programs, text};
use crate::{
    flow::{
        Flow, HOLE,
        calls::Arguments,
        eval::element,
        value::{Shape, TaintSource, Value},
    },
    hosts::Address,
    kind::Language,
    paths::{among, file_name},
};

const CLIENTS: &str = "requests.Session requests.session httpx.Client httpx.AsyncClient \
    aiohttp.ClientSession urllib3.PoolManager urllib.request.build_opener socket.socket \
    axios.create XMLHttpRequest net.Socket dgram.createSocket paramiko.SSHClient";
const CONNECTIONS: &str = "http.client.HTTPConnection http.client.HTTPSConnection smtplib.SMTP \
    smtplib.SMTP_SSL ftplib.FTP ftplib.FTP_TLS socket.create_connection WebSocket ws \
    websockets.connect websocket.create_connection net.connect net.createConnection tls.connect \
    http.request https.request http.get https.get";
const REQUESTS: &str = "fetch node-fetch axios got undici.fetch undici.request urlopen \
    urllib.request.urlopen urllib.request.Request urllib2.urlopen urllib2.Request \
    navigator.sendBeacon socket.gethostbyname socket.getaddrinfo dns.lookup dns.resolve \
    dns.resolveTxt dns.resolver.resolve";
pub const HTTP_VERBS: &str = "get post put patch delete head request stream";
const DECODERS: &str = "^ atob bytes.fromhex bytearray.fromhex binascii.unhexlify \
    binascii.a2b_base64 binascii.a2b_hex codecs.decode zlib.decompress gzip.decompress \
    bz2.decompress lzma.decompress marshal.loads zlib.inflateSync zlib.gunzipSync \
    zlib.unzipSync zlib.inflateRawSync zlib.brotliDecompressSync crypto.createDecipheriv \
    String.fromCharCode String.fromCodePoint chr unescape";
const UNPICKLERS: &str = "pickle.loads pickle.load dill.loads dill.load cloudpickle.loads \
    jsonpickle.decode yaml.unsafe_load";
/// Their result is the same text, as far as the rules care.
const SAME: &str = "str String compile os.path.expanduser os.path.abspath os.path.realpath \
    os.path.normpath os.fspath path.normalize url.fileURLToPath textwrap.dedent shlex.quote \
    list tuple sorted set glob.glob glob.iglob URL url.URL Promise.resolve util.promisify";
/// Their result tells nothing of their arguments' content.
const OPAQUE: &str = "len bool int float isinstance any all type hash os.path.exists \
    os.path.isfile os.path.isdir os.path.getsize fs.existsSync fs.statSync Boolean Number";

/// Whether a dotted name lies in a Python library that this file describes.
pub fn is_modelled(name: &str) -> bool {
    let libraries = "os sys subprocess requests httpx urllib http socket base64 shutil pathlib \
        codecs zlib marshal pickle builtins aiohttp json tempfile importlib";
    among(name.split('.').next().unwrap_or_default(), libraries)
}

pub fn call(flow: &mut Flow<'_>, name: &str, arguments: &Arguments) -> Value {
    // Libraries that take another's place under the same names.
    let aliases = [("fs-extra.", "fs."), ("graceful-fs.", "fs."), ("aiofiles.", "io.")];
    if let Some(name) =
        aliases.iter().find_map(|(alias, real)| Some([real, name.strip_prefix(alias)?].concat()))
    {
        return call(flow, &name, arguments);
    }
    let function = name.rsplit('.').next().unwrap_or(name);
    language_call(flow, name, arguments)
        .or_else(|| file_call(flow, name, arguments))
        .or_else(|| process_call(flow, name, arguments))
        .or_else(|| network_call(flow, name, arguments))
        .or_else(|| flow.read_by_name(function, &arguments.at(0)))
        .or_else(|| client(function, arguments))
        .unwrap_or_else(|| arguments.taint().into())
}

/// Any constructor that is given a server's address.
fn client(function: &str, arguments: &Arguments) -> Option<Value> {
    let makers = "client resource connect from_url create_engine createClient createConnection \
        createTransport";
    if !function.starts_with(char::is_uppercase) && !among(function, makers) {
        return None;
    }
    let first = arguments.given.first().filter(|first| first.text.contains("://"));
    let address = first.or(arguments.option("host endpoint endpoint_url url base_url baseURL"))?;
    Address::parse(&address.text)?;
    Some(Value::from(Shape::Client(address.text.clone())).tainted(&arguments.taint()))
}

fn language_call(flow: &mut Flow<'_>, name: &str, arguments: &Arguments) -> Option<Value> {
    let first = arguments.at(0);
    let is_unsafe = |loader: Value| matches!(loader.shape, Shape::Symbol(name) if among(&name, "yaml.Loader yaml.UnsafeLoader"));
    let encoded = among(&arguments.at(1).text, "base64 base64url hex");
    Some(match name {
        "require" | "import" | "__import__" | "importlib.import_module" => {
            if first.text.starts_with("data:") {
                return Some(flow.run_code(None, &first.without_text()));
            }
            flow.import(first.known()?)
        }
        "getattr" | "Reflect.get" => flow.member(&first, &arguments.at(1)),
        "vars" | "dataclasses.asdict" | "JSON.stringify" | "pickle.dumps" => flow.fields(&first),
        "re.search" | "re.match" => text::search(flow, &first, &arguments.at(1))?,
        "os.getenv" => flow.variable(&first.text).or(arguments.at(1)),
        "eval"
        | "exec"
        | "vm.runInThisContext"
        | "vm.runInNewContext"
        | "vm.runInContext"
        | "vm.Script"
        | "vm.compileFunction"
        | "vm.SourceTextModule"
        | "types.FunctionType"
        | "timeit.timeit"
        | "Function" => {
            let code = if name == "Function" { arguments.given.last()? } else { &first };
            flow.run_code(Some(flow.frame.site.language), code)
        }
        // Unpickling runs whatever the bytes say.
        _ if among(name, UNPICKLERS)
            || name == "yaml.load" && is_unsafe(arguments.get(1, "Loader")) =>
        {
            flow.run_code(None, &first.taint.without(&[TaintSource::Decoded]).into());
            first.without_text()
        }
        "print"
            if arguments.option("file").is_some_and(|file| matches!(file.shape, Shape::File)) =>
        {
            flow.write(arguments.option("file")?, &Value::join(&arguments.given, " "))
        }
        "print" | "console.log" | "sys.stdout.write" | "process.stdout.write" => {
            flow.process.output.add(&arguments.taint());
            text::print(flow, &first);
            Value::default()
        }
        "json.load" | "json.loads" | "JSON.parse" => {
            let text = flow.content(&first);
            text::parse_json(flow, &text)
        }
        "input" => flow.process.input.without_text(),
        "dotenv.dotenv_values" => flow.read(&Value::text(".env")),
        "keyring.get_password" => flow.mark(TaintSource::Token, &first.text).into(),
        "argparse.ArgumentParser" => {
            let arguments = flow.symbol("sys.argv");
            element(&arguments)
        }
        "shlex.split" => Value::list(first.words()),
        "Buffer.from" | "Buffer" if encoded => text::decode(flow, &first, name),
        "bytes" | "bytearray" if first.items().is_some() => text::decode(flow, &first, name),
        _ if name.starts_with("base64.") && name.contains("decode") || among(name, DECODERS) => {
            text::decode(flow, &first, name)
        }
        _ if among(name, SAME) => first,
        _ if among(name, OPAQUE) || name.starts_with("hashlib.") => Value::default(),
        _ => return None,
    })
}

fn file_call(flow: &mut Flow<'_>, name: &str, arguments: &Arguments) -> Option<Value> {
    let (first, second) = (arguments.at(0), arguments.at(1));
    Some(match name.trim_end_matches("Sync") {
        "Path.home" | "os.homedir" => Value::text("~"),
        "os.chdir" | "process.chdir" => flow.change_folder(&first),
        "os.tmpdir" | "tempfile.gettempdir" => Value::text("/tmp"),
        "Path" | "os.path.join" | "path.join" | "path.resolve" => {
            Value::join(&arguments.given, "/").or(Value::default())
        }
        "os.path.expandvars" => {
            first.with_text(first.text.replace("${HOME}", "~").replace("$HOME", "~"))
        }
        "os.path.dirname" | "path.dirname" => first.parent(),
        "os.path.basename" | "path.basename" => first.with_text(file_name(&first.text)),
        "os.walk" => {
            let folder = first.with_text(format!("{}/**", first.text));
            Value::list(vec![Value::list(vec![folder, Value::default(), Value::default()])])
        }
        "os.listdir" | "os.scandir" | "fs.readdir" => {
            Value::list(vec![first.with_text(format!("{}/{HOLE}", first.text))])
        }
        // A file in memory, which others write to through a wrapper.
        "io.BytesIO" | "io.StringIO" => {
            let file = flow.temporary().shaped(Shape::File).tainted(&first.taint);
            flow.write(&file, &first);
            file
        }
        "csv.writer" | "csv.DictWriter" | "os.fdopen" if matches!(first.shape, Shape::File) => {
            first
        }
        "os.open" => flow.open(&first, &Value::text("w")),
        "os.read" if matches!(first.shape, Shape::File) => flow.content(&first),
        "tempfile.NamedTemporaryFile" => flow.temporary().shaped(Shape::File),
        "fs.mkdtemp" | "tempfile.mkdtemp" | "tempfile.mktemp" | "tempfile.TemporaryDirectory" => {
            flow.temporary()
        }
        "open" | "io.open" | "codecs.open" | "gzip.open" | "tarfile.open" | "fs.open"
        | "zipfile.ZipFile" | "sqlite3.connect" => {
            flow.open(&arguments.get(0, "file fileobj"), &arguments.get(1, "mode"))
        }
        "fs.readFile" | "fs.createReadStream" | "Deno.readTextFile" | "Bun.file" => {
            flow.read(&first)
        }
        "fs.createWriteStream" => flow.open(&first, &Value::text("w")),
        "fs.writeFile" | "fs.appendFile" | "fs.write" | "fs.outputFile" | "fs.writeJson"
        | "os.write" | "Deno.writeTextFile" | "Bun.write" => flow.write(&first, &second),
        "json.dump" | "yaml.dump" | "yaml.safe_dump" | "pickle.dump" | "shutil.copyfileobj"
            if matches!(second.shape, Shape::File) =>
        {
            flow.write(&second, &first.without_text())
        }
        "shutil.copy" | "shutil.copy2" | "shutil.copyfile" | "shutil.copytree" | "shutil.move"
        | "os.rename" | "os.replace" | "os.symlink" | "fs.copyFile" | "fs.cp" | "fs.rename"
        | "fs.symlink" | "fs.copy" | "fs.move" | "fs.link" | "os.link" => {
            flow.copy(&first, &second)
        }
        "shutil.make_archive" => {
            let archive = first.with_text(format!("{}.{}", first.text, second.text));
            flow.copy(&arguments.get(2, "root_dir"), &archive);
            archive
        }
        "shutil.rmtree" | "rimraf" | "fs.rm" | "fs.rmdir" | "fs.remove" | "fs.emptyDir" => {
            flow.delete(&first, true)
        }
        "os.remove" | "os.unlink" | "fs.unlink" => flow.delete(&first, false),
        _ => return None,
    })
}

fn process_call(flow: &mut Flow<'_>, name: &str, arguments: &Arguments) -> Option<Value> {
    let first = arguments.get(0, "args");
    let rest =
        || arguments.given.iter().skip(1).filter(|value| !matches!(value.shape, Shape::Record(_)));
    let is_set =
        |option| arguments.option(option).is_some_and(|value| among(&value.text, "True true"));
    let uses_shell = match name.trim_end_matches("Sync") {
        "os.system"
        | "os.popen"
        | "subprocess.getoutput"
        | "subprocess.getstatusoutput"
        | "asyncio.create_subprocess_shell"
        | "child_process.exec"
        | "pexpect.run"
        | "pexpect.spawn"
        | "shelljs.exec" => true,
        "subprocess.run"
        | "subprocess.call"
        | "subprocess.check_call"
        | "subprocess.Popen"
        | "subprocess.check_output"
        | "asyncio.create_subprocess_exec"
        | "os.execv"
        | "os.execvp"
        | "os.execve"
        | "os.execl"
        | "os.execlp"
        | "pty.spawn"
        | "child_process.spawn"
        | "child_process.execFile"
        | "execa.execa"
        | "execa"
        | "Bun.spawn" => is_set("shell"),
        "runpy.run_path" => return Some(flow.run_file(Some(Language::Python), &first, &[])),
        "importlib.util.spec_from_file_location" | "importlib.machinery.SourceFileLoader" => {
            return Some(flow.run_file(Some(Language::Python), &arguments.at(1), &[]));
        }
        "worker_threads.Worker" if is_set("eval") => {
            return Some(flow.run_code(Some(Language::JavaScript), &first));
        }
        "ctypes.CDLL"
        | "ctypes.cdll.LoadLibrary"
        | "child_process.fork"
        | "worker_threads.Worker" => return Some(flow.run_file(None, &first, &[])),
        "os.dup2" if matches!(first.shape, Shape::Connection) => {
            return Some(flow.remote_shell(&first));
        }
        _ => return None,
    };
    let mut words = Vec::new();
    for part in [&first].into_iter().filter(|_| !name.starts_with("os.exec")).chain(rest()) {
        words.extend(part.items().map_or_else(|| vec![part.clone()], <[_]>::to_vec));
    }
    let input = arguments.option("input stdin").cloned().unwrap_or_default();
    let output = flow.feed(input, |flow| match uses_shell {
        true => flow.run_code(Some(Language::Shell), &Value::join(&words, " ")),
        false => programs::exec(flow, &words),
    });
    if let Some(file) = arguments.option("stdout").filter(|file| matches!(file.shape, Shape::File))
    {
        flow.write(file, &output);
    }
    Some(if matches!(output.shape, Shape::Shell) { output } else { output.without_text() })
}

fn network_call(flow: &mut Flow<'_>, name: &str, arguments: &Arguments) -> Option<Value> {
    let (library, function) = name.rsplit_once('.').unwrap_or(("", name));
    if among(name, CLIENTS) {
        let address = arguments.option("base_url baseURL").cloned().unwrap_or_default();
        Some(Value::text(address.text).shaped(Shape::Connection))
    } else if name == "net.createServer" {
        Some(Shape::Connection.into())
    } else if among(name, "http.createServer https.createServer") {
        Some(flow.inbound())
    } else if name == "asyncio.open_connection" {
        Some(Value::list(vec![flow.connect(arguments); 2]))
    } else if among(name, CONNECTIONS) {
        Some(flow.connect(arguments))
    } else if library == "webbrowser"
        && !arguments.taint().without(&[TaintSource::Token, TaintSource::Download]).is_clean()
    {
        Some(flow.request(&Value::default(), arguments))
    } else if name == "urllib.request.urlretrieve" {
        let content = flow.request(&Value::default(), &Arguments::of(&[arguments.at(0)]));
        flow.write(&arguments.get(1, "filename"), &content);
        Some(Value::default())
    } else if among(name, REQUESTS)
        || among(function, HTTP_VERBS)
            && (among(library, "requests httpx axios got ky superagent aiohttp")
                || arguments.at(0).text.starts_with("http"))
    {
        let response = flow.request(&Value::default(), arguments);
        // A request that is only built is judged there, and keeps its address for later.
        Some(if function == "Request" {
            Value::text(arguments.get(0, "url").text)
        } else {
            response
        })
    } else {
        None
    }
}
