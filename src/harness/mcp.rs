//! `skillrein mcp`: the admitted skills and a gated `exec`, for any MCP client.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};
use skillrein_core::base::{Context, Result, files, home::Home, json::whole_number};
use skillrein_runtime::{
    Command, FrontEnd, Handle, HookEvent, IsCancelled, LaunchSpec, ListedSkill,
};
use skillrein_sandbox::Capture;

use super::server::hang_up_of;
use crate::shell;

/// How much of the end of a command's output is returned.
const KEPT: usize = 256 << 10;
const DEFAULT_TIMEOUT: u64 = 120;

pub struct Mcp;

impl FrontEnd for Mcp {
    fn open(&mut self, _: &Path, workspace: &Path, handle: Handle) -> Result<Option<LaunchSpec>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.doing("start the server")?;
        let server = Server {
            handle: handle.clone(),
            workspace: workspace.into(),
            home: Home::from_env()?.user,
        };
        let serve = move || {
            runtime.block_on(async {
                if let Ok(service) = server.serve(rmcp::transport::stdio()).await {
                    let _ = service.waiting().await;
                }
            });
            handle.quit();
        };
        thread::Builder::new().spawn(serve).doing("start a thread").map(|_| None)
    }

    fn has_left(&self) -> Option<IsCancelled> {
        Some(hang_up_of(io::stdin()))
    }
}

#[derive(Clone)]
struct Server {
    handle: Handle,
    workspace: PathBuf,
    home: PathBuf,
}

#[derive(Deserialize)]
#[serde(tag = "tool", content = "arguments", rename_all = "snake_case")]
enum Call {
    ListSkills {},
    ReadSkill {
        name: String,
        file: Option<PathBuf>,
    },
    Exec {
        command: String,
        #[serde(default)]
        skills: Vec<String>,
        #[serde(default, deserialize_with = "seconds")]
        timeout_seconds: Option<u64>,
    },
}

impl Call {
    const TOOLS: [&str; 3] = ["list_skills", "read_skill", "exec"];
}

fn seconds<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let read = |value| {
        let seconds = whole_number(&value).filter(|seconds| *seconds > 0);
        seconds.ok_or_else(|| de::Error::custom("`timeout_seconds` is not a whole number above 0"))
    };
    Option::<Value>::deserialize(from)?.map(read).transpose()
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("skillrein", env!("CARGO_PKG_VERSION")))
            .with_instructions(
                "List the skills, read the one that fits the task, and run its commands with exec.",
            )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |name, description, required: &[&str], properties: Value| {
            let schema = json!({"type": "object", "properties": properties, "required": required});
            Tool::new(name, description, schema.as_object().cloned().unwrap_or_default())
        };
        let text = |description| json!({"type": "string", "description": description});
        Ok(ListToolsResult::with_all_items(vec![
            tool(
                "list_skills",
                "The vetted skills, each with its description and folder.",
                &[],
                json!({}),
            ),
            tool(
                "read_skill",
                "Read a skill's instructions, or another of its files. This makes the skill active.",
                &["name"],
                json!({"name": text("The skill's name"), "file": text("A path in the skill; SKILL.md by default")}),
            ),
            tool(
                "exec",
                "Run a bash command in the workspace. Its writes are held back, and made only if they are granted or approved.",
                &["command"],
                json!({
                    "command": text("The command line"),
                    "skills": {"type": "array", "items": text("A skill to make active first")},
                    "timeout_seconds": {"type": "integer", "minimum": 1, "default": DEFAULT_TIMEOUT},
                }),
            ),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call =
            json!({"tool": request.name, "arguments": request.arguments.unwrap_or_default()});
        let (call, server) = match serde_json::from_value(call) {
            Ok(call) => (call, self.clone()),
            // A model is shown a tool's error, and can correct its call. It may never see the protocol's.
            Err(error) if Call::TOOLS.contains(&&*request.name) => {
                let text = format!("the arguments do not fit {}: {error}", request.name);
                return Ok(CallToolResult::error(vec![ContentBlock::text(text)]).into());
            }
            Err(error) => return Err(ErrorData::invalid_params(error.to_string(), None)),
        };
        let answer = tokio::task::spawn_blocking(move || match call {
            Call::ListSkills {} => Ok(server.list()),
            Call::ReadSkill { name, file } => {
                server.read(&name, &file.unwrap_or("SKILL.md".into()))
            }
            Call::Exec { command, skills, timeout_seconds } => {
                skills.iter().try_for_each(|name| server.activate(name).map(drop))?;
                let (start, limit) = (
                    Instant::now(),
                    Duration::from_secs(timeout_seconds.unwrap_or(DEFAULT_TIMEOUT)),
                );
                server
                    .exec(command, || start.elapsed() > limit, move || context.ct.is_cancelled())
                    .map_err(|e| e.to_string())?
            }
        });
        Ok(match answer.await.map_err(|e| ErrorData::internal_error(e.to_string(), None))? {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
        }
        .into())
    }
}

impl Server {
    fn list(&self) -> String {
        let describe = |skill: ListedSkill| json!({"name": skill.name, "description": skill.description, "level": skill.level, "path": skill.path.to_string_lossy()});
        Value::from_iter(self.handle.skills().into_iter().map(describe)).to_string()
    }

    fn activate(&self, name: &str) -> Result<ListedSkill, String> {
        let skill = self.handle.skills().into_iter().find(|skill| skill.name == name);
        let skill = skill
            .ok_or_else(|| format!("no vetted skill is named {name}; list_skills names them"))?;
        self.handle.hook(HookEvent::Slash(name.to_owned()), None).map(|()| skill)
    }

    fn read(&self, name: &str, file: &Path) -> Result<String, String> {
        let ListedSkill { bytes, path, .. } = self.activate(name)?;
        let real = bytes.join(file.strip_prefix(&path).unwrap_or(file)).canonicalize();
        let real = real.ok().filter(|file| file.starts_with(&bytes) && file.is_file());
        let real = real.ok_or_else(|| format!("{name} has no file {}", file.display()))?;
        files::require_text(&real)
            .map_err(|_| format!("{} is not a text of at most 1 MiB; use exec", file.display()))
    }

    /// The inner error is the output of a command that did not succeed.
    fn exec(
        &self,
        script: String,
        is_late: impl Fn() -> bool,
        is_cancelled: impl Fn() -> bool + Clone + Send + Sync + 'static,
    ) -> io::Result<Result<String, String>> {
        let (streams, output) = Capture::start(KEPT)?;
        let command = Command {
            streams: Some(streams),
            ..shell::of_agent(script, &self.workspace, &self.home)
        };
        let (done, finished) = mpsc::channel();
        let is_gone = Arc::new(is_cancelled.clone());
        let mut started = Some(
            self.handle.command(command, Some(is_gone), move |outcome| drop(done.send(outcome))),
        );
        let finished = loop {
            match finished.recv_timeout(Duration::from_millis(100)) {
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    started.take_if(|_| is_cancelled());
                    started.iter().filter(|_| is_late()).for_each(|command| command.end());
                }
                finished => {
                    break finished.map_err(|_| io::Error::other("the session has ended"))?;
                }
            }
        };
        let output = output.finish(Duration::from_millis(100));
        let (status, notices) = finished.for_shell();
        let ending = match status {
            0 => None,
            137 if is_late() => Some("it ran out of time, and was ended".to_owned()),
            status => Some(format!("exit status {status}")),
        };
        let text = Vec::from_iter([output].into_iter().chain(notices).chain(ending)).join("\n");
        Ok(if status == 0 { Ok(text) } else { Err(text) })
    }
}
