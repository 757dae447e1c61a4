"""This runs the benchmark that is named on the command line, or lists them all."""

import argparse
import ast
import importlib
import sys
from pathlib import Path

COMMAND = "python -m benchmarks"


def summaries():
    """Return each benchmark's first line. It is read without the import, which takes seconds."""
    lines = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        docstring = ast.get_docstring(ast.parse(path.read_text(encoding="utf-8")))
        lines[path.stem] = docstring.splitlines()[0]
    return lines


def main(arguments):
    known = summaries()
    if not arguments or arguments[0] in ("-h", "--help"):
        print(f"usage: {COMMAND} NAME [options]    (NAME --help gives the options)\n")
        for name, line in known.items():
            print(f"  {name:<18}{line}")
        return
    name, *rest = arguments
    if name not in known:
        sys.exit(f"there is no benchmark {name!r}; choose one of {', '.join(known)}")

    module = importlib.import_module(f"benchmarks.{name}")
    parser = argparse.ArgumentParser(
        f"{COMMAND} {name}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    if hasattr(module, "add_arguments"):
        module.add_arguments(parser)
    module.main(parser.parse_args(rest))


if __name__ == "__main__":
    main(sys.argv[1:])
