"""A payload for each method of the standard."""

import uuid

from acs import Json

MARKER = "only-in-the-body"
ORIGIN = {"provenance_id": "p1", "origin": "user_input", "source_id": "shop.test/acme"}
TEXT = {"type": "text", "value": "naïve 😀 \u2028\x7f", "provenance": ORIGIN}
DIGEST = {"algorithm": "sha-512", "value": "5a" * 64}
CHILD = str(uuid.uuid4())

TOOL = {
    "id": "fetch",
    "type": "tool",
    "name": "fetch",
    "version": "1",
    "provider": "acme",
    "tool_fields": {"capability": "network.egress"},
}
COMPONENTS = [
    TOOL,
    {
        "id": "llm",
        "type": "model",
        "name": "llm",
        "version": "2",
        "provider": "acme",
        "endpoint": "https://llm.test/v1",
        "model_fields": {"context_window": 8192},
        "registration_provenance": ORIGIN,
    },
    {
        "id": "server",
        "type": "mcp_server",
        "name": "server",
        "version": "1",
        "provider": "acme",
        "endpoint": "https://mcp.test",
        "mcp_server_fields": {"tools": ["fetch"]},
    },
    {
        "id": "peer",
        "type": "a2a_peer",
        "endpoint": "https://peer.test",
        "a2a_peer_fields": {"protocol_version": "1"},
    },
    {
        "id": "wiki",
        "type": "knowledge_source",
        "name": "wiki",
        "knowledge_source_fields": {"source_type": "other"},
    },
    {
        "id": "notes",
        "type": "memory_store",
        "name": "notes",
        "memory_store_fields": {"scope": "user", "store_type": "file"},
    },
    {
        "id": "research",
        "type": "agent_capability",
        "name": "research",
        "agent_capability_fields": {"description": "Looks things up.", "tools": ["fetch"]},
    },
    {
        "id": "listed",
        "type": "skill",
        "name": "listed",
        "skill_fields": {
            "description": "Is listed.",
            "definition": {
                "ref": "https://shop.test/listed.zip",
                "digest": {"algorithm": "sha-256", "value": "11" * 32},
            },
            "tools": ["fetch"],
        },
    },
]
AGBOM = {"agbom_version": "0.1.0", "agent": {"agent_id": "peer"}, "components": COMPONENTS}
REGISTRATION: Json = {
    "skill_id": "report",
    "skill": {"name": "Report", "version": "1.2", "provider": "acme"},
    "definition": {"ref": "https://shop.test/report.zip", "digest": DIGEST, "body": MARKER},
    "declared_capabilities": ["network.egress", "filesystem.delete"],
    "composition": {
        "tools": ["fetch"],
        "mcp_servers": ["server"],
        "a2a_peers": ["peer"],
        "models": ["llm", "adapter"],
        "composed_skills": ["listed"],
    },
    "registration_provenance": ORIGIN,
}
LOAD: Json = {
    "skill_id": "report",
    "digest": DIGEST,
    "load_trigger": "agent_decision",
    "load_path": [{"skill_id": "report"}],
}
SHELL: Json = {
    "tool": {"name": "Bash"},
    "arguments": {"command": {"value": "make"}, "timeout": {"value": 1e-7}},
    "raw_command": "make",
}

# In an order that a session could have. All are allowed.
STEPS: dict[str, Json] = {
    "steps/sessionStart": {"platform_context": {"cwd": "/work", "\U0001f600": 1e21, "\ufb33": 0.1}},
    "agbom/snapshot": {"agbom": AGBOM, "trigger": "session_start"},
    "agbom/changed": {"diff": {"added": [{**TOOL, "id": "search"}]}},
    "steps/agentTrigger": {"trigger_type": "scheduled"},
    "steps/turnStart": {"turn_id": "1", "triggered_by": "user_message"},
    "steps/userMessage": {"content": [TEXT]},
    "steps/skillRegister": REGISTRATION,
    "steps/skillLoad": LOAD,
    "steps/toolCallRequest": {"tool": {"name": "Read"}, "arguments": {"path": {"value": "a"}}},
    "steps/toolCallResult": {"tool": {"name": "Read"}, "exit_status": "success", "outputs": []},
    "protocols/MCP/tools/list": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    "steps/knowledgeRetrieval": {"query": {"value": "q"}, "results": []},
    "steps/memoryContextRetrieval": {"results": []},
    "steps/memoryStore": {"content": {"value": 1}},
    "steps/subagentStart": {
        "subagent_session_id": CHILD,
        "parent_session_id": str(uuid.uuid4()),
        "parent_step_id": "1",
        "intent_derivation": "fresh",
    },
    "steps/subagentStop": {"subagent_session_id": CHILD, "outcome": "completed"},
    "steps/preCompact": {"entries_to_compact": ["1"], "triggered_by": "manual"},
    "steps/postCompact": {
        "summary": {"value": "s", "provenance": ORIGIN},
        "entries_compacted": ["1"],
        "pre_compact_chain_hash": "0" * 64,
        "post_compact_chain_hash": "1" * 64,
    },
    "steps/agentResponse": {"content": [TEXT]},
    "steps/skillUnload": {"skill_id": "report", "reason": "explicit_unload"},
    "steps/turnEnd": {"turn_id": "1", "outcome": "completed"},
}
HELLO: Json = {
    "acs_versions_supported": ["0.1.0"],
    "methods_implemented": [*STEPS, "steps/sessionEnd"],
    "transports_supported": ["http", "stdio"],
    "provenance_producer": "deterministic",
    "profiles_supported": ["acs-core", "acs-trace", "acs-inspect", "acs-audit"],
}
