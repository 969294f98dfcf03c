"""What scripts/bench-mount runs."""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

WORDS = "the a report table column page value check each then file input result should list"
PROVIDER = """#!/bin/sh
printf '{"schemaVersion":1,"skillName":"%s","status":"pass","decision":"current"}' "${2##*/}"
"""
# As little as a provider can do and still have looked at the skill.
HASHING = PROVIDER + 'find "$2" -type f -exec sha256sum {} + >/dev/null\n'
WORK = {
    "every SKILL.md": "cat skill-[0-9]*/SKILL.md",
    "every file": "find skill-[0-9]* -type f -exec cat {} +",
    "5,000 small files": "xargs cat < $SMALL_FILES",
    "stat walk": "find skill-[0-9]* -printf '%s %T@'",
}


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Bench:
    def __init__(self, binary: Path, root: Path, skills: int) -> None:
        self.binary, self.root, self.skills = binary, root, skills
        self.source, self.point = root / "source", root / "mount"
        self.env = {**os.environ, "SKILLREIN_HOME": str(root / "home")}

    def shell(self, script: str, cwd: Path) -> float:
        def run() -> None:
            command, env = ["sh", "-ec", script], {**self.env, "SMALL_FILES": self.root / "small"}
            subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.DEVNULL, check=True)

        return timed(run)

    def prepare(self) -> None:
        """Skills sized like published ones: a median of 4 files and 22 KB, with a long tail."""
        if (self.root / "approved").exists():
            return
        rng = random.Random(1)
        text = "".join(" ".join(rng.choices(WORDS.split(), k=12)) + ".\n" for _ in range(9000))
        for n in range(self.skills):
            skill = self.source / f"skill-{n}"
            (skill / "references").mkdir(parents=True, exist_ok=True)
            head = f"---\nname: skill-{n}\ndescription: Makes report {n}.\n---\n"
            (skill / "SKILL.md").write_text(head + text[: int(rng.lognormvariate(9, 0.65))])
            for m in range(max(1, min(129, int(rng.lognormvariate(1.25, 1))))):
                (skill / f"references/{m}.md").write_text(text[: int(rng.lognormvariate(8.4, 1))])
        approve = [str(self.binary), "approve", "--yes", str(self.source)]
        subprocess.run(approve, env=self.env, stdout=subprocess.DEVNULL, check=True)
        (self.root / "approved").touch()

    @contextmanager
    def mounted(self, *options: str) -> Iterator[tuple[float, int]]:
        """Gives the time until all skills could be listed, and the supervisor's process id."""
        command = [str(self.binary), "mount", str(self.source), str(self.point), *options]
        start = time.perf_counter()
        with subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE) as mount:
            try:
                assert mount.stdout and mount.stdout.readline().startswith(b"mounted")
                assert len(os.listdir(self.point / "skills")) == self.skills + 1
                yield time.perf_counter() - start, mount.pid
            finally:
                mount.terminate()

    def ready(self, *options: str) -> float:
        with self.mounted(*options) as (ready, _):
            return ready

    def ledger(self) -> None:
        ready = statistics.median(self.ready() for _ in range(5))
        with self.mounted() as (_, pid):
            self.shell(WORK["every file"], self.point / "skills")
            tasks = Path(f"/proc/{pid}/task")
            pids = [str(pid), *(tasks / str(pid) / "children").read_text().split()]
            lines = (it for p in pids for it in Path(f"/proc/{p}/status").read_text().splitlines())
            peak = sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
        print(f"ready on the ledger: {ready:.2f} s; after reading all, {peak / 1000:.0f} MB at peak")

    def reads(self) -> None:
        smallest = sorted(self.source.rglob("*.md"), key=lambda path: path.stat().st_size)[:5000]
        names = (f"{path.relative_to(self.source)}\n" for path in sorted(smallest))
        (self.root / "small").write_text("".join(names))
        for options in [(), ("--read-only",)]:
            with self.mounted(*options):
                for name, script in WORK.items():
                    places = (self.source, self.point / "skills")
                    runs = [[self.shell(script, place) for place in places] for _ in range(16)]
                    disk, mount = map(statistics.median, zip(*runs[1:], strict=True))
                    kind = "read-only" if options else "writable"
                    times = f"{mount * 1000:.0f} ms, disk {disk * 1000:.0f} ms"
                    print(f"{kind}, {name}: {mount / disk:.2f}x ({times})")

    def provider(self) -> None:
        cores = len(os.sched_getaffinity(0))
        for name, text in [("only prints", PROVIDER), ("hashes the skill", HASHING)]:
            program = self.root / "provider"
            program.write_text(text)
            program.chmod(0o755)
            calls = f'{program} scan "$d" --json; {program} resolve "$d" --json'
            loop = f'for d in "$PWD"/*; do {calls}; done'
            command = ("--decision-command", str(program))
            runs = [(self.shell(loop, self.source) / cores, self.ready(*command)) for _ in range(3)]
            own, ready = map(statistics.median, zip(*runs, strict=True))
            times = f"ready in {ready:.2f} s, its own time over {cores} cores {own:.2f} s"
            print(f"a provider that {name}: {ready / own:.2f}x ({times})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-mount")
    parser.add_argument("binary", type=Path)
    parser.add_argument("steps", nargs="*", default=["ledger", "reads", "provider"])
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--skills", type=int, default=1000)
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (args.keep or Path(scratch)).resolve() / str(args.skills)
        bench = Bench(args.binary.resolve(), root, args.skills)
        bench.prepare()
        files = [path.stat().st_size for path in bench.source.rglob("*.md")]
        print(f"{args.skills:,} skills, {len(files):,} files, {sum(files) / 1e6:.0f} MB")
        steps = {"ledger": bench.ledger, "reads": bench.reads, "provider": bench.provider}
        for step in args.steps:
            steps[step]()


if __name__ == "__main__":
    main()
