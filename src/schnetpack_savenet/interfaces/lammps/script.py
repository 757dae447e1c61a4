"""This follows a LAMMPS input script command by command, so that some can be treated apart.

LAMMPS obeys `jump` only in a file that it reads itself, so the flow of control is followed here.
"""

import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_WORD = re.compile(r'''"""(.*?)"""|"([^"]*)"|'([^']*)'|(#.*)|([^\s#]+)''', re.DOTALL)
_BRANCH = "savenet_branch"  # the variable through which LAMMPS says how an `if` came out


def words_of(line: str) -> list[str]:
    """Split a command as LAMMPS does: at spaces outside quotes, and up to a comment."""
    return ["".join(parts[:3]) + parts[4] for parts in _WORD.findall(line) if not parts[3]]


def commands_in(text: str) -> Iterator[str]:
    """Yield the commands, without comments. One goes on after `&`, and inside triple quotes."""
    pending = ""
    for line in text.splitlines():
        pending += line
        if pending.rstrip().endswith("&"):
            pending = pending.rstrip()[:-1]
        elif pending.count('"""') % 2:
            pending += "\n"
        else:
            yield _without_comment(pending)
            pending = ""
    yield _without_comment(pending)


def _without_comment(line: str) -> str:
    return _WORD.sub(lambda match: "" if match[4] else match[0], line).strip()


def _quoted(text: str) -> str:
    return f"'{text}'" if '"' in text else f'"{text}"'


class _File:
    """This is a script, with the place that has been reached in it."""

    def __init__(self, text: str) -> None:
        self.commands, self.place = [each for each in commands_in(text) if each], 0

    def go_to(self, label: str | None) -> None:
        wanted = ["label", label]
        places = [n for n, each in enumerate(self.commands) if words_of(each) == wanted]
        if label and not places:
            raise ValueError(f"the label {label} is not in the script")
        self.place = places[0] if label else 0


class Script:
    """`inspect` sees each command, and `execute(name, line)` runs those that direct no flow."""

    def __init__(
        self,
        lmp: Any,
        comm: Any,
        inspect: Callable[[str], None],
        execute: Callable[[str, str], None],
    ) -> None:
        self._lmp, self._comm, self._inspect, self._execute = lmp, comm, inspect, execute
        self._files: list[_File] = []  # Each includes the next.
        self._skips_jump = False

    def run(self, path: str | None) -> None:
        """Follow the script in a file, or else on the standard input, to its end."""
        self._files.append(self._read(path))
        while (file := self._files[-1]).place < len(file.commands):
            file.place += 1
            self._follow(file.commands[file.place - 1])
        self._files.pop()

    def _read(self, path: str | None) -> _File:
        """As in LAMMPS, the first rank reads for all, since it may just have written the file."""
        text = None
        if self._comm.rank == 0:
            text = sys.stdin.read() if path is None else Path(path).read_text(errors="replace")
        return _File(self._comm.bcast(text))

    def _follow(self, line: str) -> None:
        name, *_ = words_of(line) or [""]
        self._inspect(line)
        if "$" in name:
            self._follow(self._lmp.expand(line) or "")
        elif name in ("include", "jump", "next", "if"):
            arguments = words_of(self._lmp.expand(line))[1:]
            if not arguments:
                raise ValueError(f"{name} needs an argument")
            getattr(self, f"_{name}")(*arguments)
        elif name not in ("label", ""):
            self._execute(name, line)

    def _include(self, path: str, *_: str) -> None:
        self.run(self._lmp.expand(path))  # Here LAMMPS replaces variables even within quotes.

    def _jump(self, path: str, label: str | None = None, *_: str) -> None:
        if self._skips_jump:
            self._skips_jump = False
            return
        if path != "SELF":
            self._files[-1] = self._read(path)
        self._files[-1].go_to(label)

    def _next(self, *names: str) -> None:
        """LAMMPS deletes a variable that has run out of values, and then skips the next jump."""
        self._lmp.command(f"next {' '.join(names)}")
        self._skips_jump |= not all(self._lmp.has_id("variable", name) for name in names)

    def _if(self, condition: str, *words: str) -> None:
        """Have LAMMPS choose among branches that only name themselves, and follow the real one."""
        branches: list[list[str]] = []
        stand_in, remaining = ["if", _quoted(condition)], iter(words)
        for word in remaining:
            if word in ("then", "elif", "else"):
                branches.append([])
                test = [_quoted(next(remaining, ""))] if word == "elif" else []
                stand_in += [word, *test, f'"variable {_BRANCH} string {len(branches)}"']
            elif branches:
                branches[-1].append(word)
        self._lmp.commands_list([f"variable {_BRANCH} string 0", " ".join(stand_in)])
        for command in [[], *branches][int(self._lmp.extract_variable(_BRANCH))]:
            self._follow(command)
