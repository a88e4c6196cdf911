"""Runs clang-tidy on the C++ files of a build folder, on all cores."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# A change to one of these may change what clang-tidy finds in any file.
_SETTINGS = re.compile(r"(\.clang-tidy|CMakeLists\.txt|\.cmake|pyproject\.toml|tools/tidy\.py)$")


def _by_source(entry: dict[str, str]) -> list[dict[str, str]]:
    """Takes a unit of cmake/Unity.cmake apart, so that each .cpp must also compile on its own."""
    sources = re.findall(r'^#include "(.+\.cpp)"', Path(entry["file"]).read_text(), re.MULTILINE)
    return [
        entry | {"file": source, "command": entry["command"].replace(entry["file"], source)}
        for source in sources or [entry["file"]]
    ]


def changes_since(base: str) -> set[Path] | None:
    """The files that this branch and the working tree change. None if git cannot narrow it down."""
    try:
        names = "".join(
            subprocess.check_output(["git", *command], text=True, stderr=subprocess.DEVNULL)
            for command in (
                ["diff", "-z", "--name-only", "--relative", "--merge-base", base],
                ["ls-files", "-z", "--others", "--exclude-standard"],
            )
        ).split("\0")[:-1]
    except (OSError, subprocess.CalledProcessError):
        return None
    # Without any change this is the base itself, which nothing says has been checked.
    if not names or any(map(_SETTINGS.search, names)):
        return None
    return {Path(name).resolve() for name in names}


def files_read(entry: dict[str, str]) -> set[Path]:
    """The source of a compile command, and the headers that it includes apart from the system's."""
    words = shlex.split(entry["command"])
    output = words.index("-o")
    words[output : output + 2] = ["-MM"]
    rule = subprocess.check_output(words, cwd=entry["directory"], text=True)
    names = shlex.split(rule.replace("\\\n", " "))[1:]
    return {Path(entry["directory"], name).resolve() for name in names}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("base", nargs="?", help="skip the files that read nothing changed since")
    arguments = parser.parse_args()
    build = arguments.build
    commands = json.loads((build / "compile_commands.json").read_text())
    host_commands = [
        part for entry in commands if "nvcc" not in entry["command"] for part in _by_source(entry)
    ]
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(host_commands))

    # The clang-tidy wheel has no sanitizer headers, so it borrows the compiler's.
    compiler = host_commands[0]["command"].removeprefix("ccache ").split()[0]
    headers = subprocess.check_output([compiler, "-print-file-name=include"], text=True).strip()
    (database / "sanitizer").unlink(missing_ok=True)
    (database / "sanitizer").symlink_to(Path(headers) / "sanitizer")
    extras = ["--extra-arg=-Wno-error", f"--extra-arg=-idirafter{database.resolve()}"]

    def passes(file: str) -> bool:
        command = ["clang-tidy", "--quiet", "-p", str(database), *extras, file]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout, result.stderr, flush=True)
        return result.returncode == 0

    changes = changes_since(arguments.base) if arguments.base else None
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        if changes is not None:
            reads = zip(host_commands, pool.map(files_read, host_commands), strict=True)
            host_commands = [entry for entry, read in reads if read & changes]
        files = sorted({entry["file"] for entry in host_commands})
        clean = sum(pool.map(passes, files))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
