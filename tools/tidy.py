"""Runs clang-tidy on every C++ file of the build folder given, on all cores."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def _by_source(entry: dict[str, str]) -> list[dict[str, str]]:
    """Takes a unit of cmake/Unity.cmake apart, so that each .cpp must also compile on its own."""
    sources = re.findall(r'^#include "(.+\.cpp)"', Path(entry["file"]).read_text(), re.MULTILINE)
    return [
        entry | {"file": source, "command": entry["command"].replace(entry["file"], source)}
        for source in sources or [entry["file"]]
    ]


def main() -> int:
    build = Path(sys.argv[1])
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

    files = sorted({entry["file"] for entry in host_commands})
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = sum(pool.map(passes, files))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
