"""Run benchmarks, each in a fresh process on one thread, and print their tables as Markdown."""

import argparse
import ast
import os
import subprocess
import sys
from pathlib import Path

_POOLS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM", "NUMBA_NUM", "POLARS_MAX")
ONE_THREAD = {f"{pool}_THREADS": "1" for pool in _POOLS}
"""Times are CPU seconds, to which a pool of threads would add its waiting."""


def benchmarks():
    """The summary of each module that has a `main`, by name. No peer is imported for this."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in tree.body):
            found[path.stem] = ast.get_docstring(tree).splitlines()[0]
    return found


def run(names, quick):
    """The names of those that failed."""
    failed = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        code = f"from benchmarks.{name} import main; main(quick={quick})"
        if subprocess.run([sys.executable, "-c", code], env=os.environ | ONE_THREAD).returncode:
            failed.append(name)
    return failed


if __name__ == "__main__":
    known = benchmarks()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:<10} {summary}" for name, summary in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--quick", action="store_true", help="small sizes and few seeds")
    arguments = parser.parse_args()
    if strangers := set(arguments.names) - known.keys():
        parser.error(f"no benchmark is called {min(strangers)}; choose from {', '.join(known)}")
    if failed := run(arguments.names or known, arguments.quick):
        sys.exit(f"failed: {', '.join(failed)}")
