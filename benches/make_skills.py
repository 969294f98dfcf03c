"""Writes COUNT skills under FOLDER, sized like published ones.

They have a median of 4 files and 22 KB with a long tail, and a fifth have code.
"""

import random
import sys
from pathlib import Path

WORDS = "the a report table column page value check each then file input result should list"


def prose(size: int) -> str:
    words = WORDS.split()
    lines = (" ".join(random.choices(words, k=12)).capitalize() + "." for _ in range(size // 70))
    return "".join(
        f"## Step {n}\n\n{line}\n\n" if n % 9 == 0 else line + "\n" for n, line in enumerate(lines)
    )


def code(size: int) -> str:
    return "".join(
        f"def step_{n}(rows):\n    return [row for row in rows if row['n'] > {n}]\n\n"
        for n in range(size // 70)
    )


def main(folder: Path, count: int) -> None:
    random.seed(1)
    for n in range(count):
        skill = folder / f"skill-{n}"
        (skill / "references").mkdir(parents=True)
        description = f"Makes report {n}. {prose(210).splitlines()[2]}"
        head = f"---\nname: skill-{n}\ndescription: {description}\n---\n"
        (skill / "SKILL.md").write_text(head + prose(int(random.lognormvariate(9, 0.65))))
        for m in range(min(129, int(random.lognormvariate(1.25, 1)))):
            size = int(random.lognormvariate(8.4, 1))
            if n % 5 == 0 and m % 2 == 0:
                (skill / "scripts").mkdir(exist_ok=True)
                (skill / f"scripts/{m}.py").write_text(code(size))
            else:
                (skill / f"references/{m}.md").write_text(prose(size))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
