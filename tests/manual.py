"""Runs the `console` blocks of the manual's pages in a real terminal, and compares their output.

    python3 tests/manual.py BINARY PAGE...

A line that starts with `$ ` is typed. In the lines below it, `…` stands for any text, and a
question is followed by the answer to type. A comment `<!-- $ COMMAND -->` is run too: it is what
somebody else does meanwhile. Each page starts in a new home folder.
"""

import os
import pty
import re
import select
import shutil
import sys
import tempfile
import termios
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROMPT = "ready-for-a-command> "
QUESTION = re.compile(r"(\[y/N\]|then Enter:) (\w+)$")
ESCAPE = re.compile(r"\x18?\x1b(\[[0-9;?<>]*[ !]?[a-zA-Z]|\(B|[78\\=>])|[\x07\x0f\x18]")
# The pages' example collection is a repository in the home folder.
SET_UP = """
git config --global user.name Test; git config --global user.email test@example.test
git config --global init.defaultBranch main
git config --global url.$HOME/published.insteadOf https://git.example.com/acme/skills
mkdir -p ~/published/skills; cp -r ~/skillrein/examples/tidy-notes ~/published/skills
(cd ~/published; git init -q; git add .; git commit -qm First)
"""


def steps(page):
    """Each command, with the lines that it must print, or None if they are not shown."""
    for hidden, block in re.findall(r"<!-- \$ (.*?) -->|```console\n(.*?)```", page, re.DOTALL):
        if hidden:
            yield hidden, None
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *lines = step.splitlines()
            yield command, lines


class Shell:
    def __init__(self, home, binary):
        (home / "bin").mkdir()
        (home / "bin/skillrein").symlink_to(binary)
        shutil.copytree(ROOT / "examples", home / "skillrein/examples")
        path = f"{home}/bin:/usr/local/bin:/usr/bin:/bin"
        variables = {"HOME": str(home), "PATH": path, "PS1": PROMPT, "LANG": "C.UTF-8", "TERM": "xterm"}
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            os.chdir(home)
            os.execve("/bin/bash", ["bash", "--norc", "--noediting"], variables)
        termios.tcsetwinsize(self.terminal, (100, 120))
        self.read([])

    def run(self, command, answers=()):
        os.write(self.terminal, command.encode() + b"\n")
        return self.read(list(answers)).partition("\n")[2]

    def read(self, answers):
        shown, answered = b"", 0
        while not shown.endswith(PROMPT.encode()):
            # A question drops what is typed in its first moments.
            if select.select([self.terminal], [], [], 1 if answers else 60)[0]:
                shown += os.read(self.terminal, 65536)
            elif not answers:
                raise TimeoutError(shown.decode())
            elif re.search(rb"\[y/N\]|then Enter:", shown[answered:]):
                answered = len(shown)
                os.write(self.terminal, answers.pop(0).encode() + b"\n")
        lines = ESCAPE.sub("", shown.decode().removesuffix(PROMPT)).split("\n")
        return "\n".join(line.rstrip().rpartition("\r")[2] for line in lines)

    def close(self):
        os.close(self.terminal)
        os.waitpid(self.pid, 0)


def pattern(lines):
    def of(line):
        return r"(?:.*\n)*" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"

    return "".join(map(of, lines))


def faults(page, binary):
    with tempfile.TemporaryDirectory(prefix="skillrein-test-") as home:
        shell = Shell(Path(home), binary)
        for command in SET_UP.strip().splitlines():
            shell.run(command)
        for command, lines in steps(page.read_text()):
            answers = [found[2] for found in map(QUESTION.search, lines or []) if found]
            output = shell.run(command, answers).replace(home, "/home/you")
            if lines is None and shell.run("echo $?") != "0\n":
                yield f"{page}: `{command}` failed:\n{output}"
            elif lines is not None and not re.fullmatch(pattern(lines), output):
                yield f"{page}: `{command}` printed:\n{output}"
        shell.close()


def unknown_messages(binary):
    """The messages that the page of troubleshooting quotes, and that the program does not have."""
    program = binary.read_bytes()
    quoted = re.findall(r"^\| `(.*?)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert quoted
    return [f"no message says `{text}`" for text in quoted if text.encode() not in program]


def main(binary, *pages):
    binary = Path(binary).resolve()
    found = [fault for page in pages for fault in faults(Path(page), binary)]
    found += unknown_messages(binary)
    print(*found, f"{len(pages)} pages, {len(found)} faults", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
