"""Follow a page of the manual as a reader would: type each `$` line, and add each YAML block to params.yaml."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from ctrflow.config.loading import parse_yaml, update_file
from ctrflow.config.project import Project
from ctrflow.registry.store import Registry
from tests.helpers import ROOT, change, environment, run_stages, shell
from tests.serving.servers import wait_for

# The commands that run until they are stopped, each with what it prints once it is up.
SERVERS = {"ctrflow serve": r"Serving .* at http://127\.0\.0\.1:(\d+)", "ctrflow schedule": r"Prefect is at \S+"}


@dataclass
class Reader:
    folder: Path
    settings: dict
    """Set after each `init`."""
    replacements: dict = field(default_factory=dict)
    real_runs: int = 1
    """After this many, `dvc repro` runs its stages in this process, which spares their start-up."""
    outputs: list = field(default_factory=list)
    running: ExitStack = field(default_factory=ExitStack)

    def follow(self, page):
        text = (ROOT / "docs" / page).read_text()
        for language, block in re.findall(r"```(console|yaml)\n(.*?)```", text, re.DOTALL):
            if language == "yaml":
                sections = parse_yaml(block, page).items()
                changes = {(name, key): value for name, section in sections for key, value in section.items()}
                update_file(Project(self.folder).params, changes)
            for command in re.findall(r"^\$ (.*)", block, re.MULTILINE):
                self.outputs.append((command, self.type(command)))

    def output_of(self, start):
        """Of the last command that starts so."""
        return next(output for command, output in reversed(self.outputs) if command.startswith(start))

    def type(self, command):
        for written, used in self.replacements.items():
            command = command.replace(written, used)
        words = shlex.split(command)
        if words[0] == "cd":
            self.folder = (self.folder / words[1]).resolve()
            return ""
        if ready := SERVERS.get(" ".join(words[:2])):
            return self._start(words, ready)
        if command == "dvc repro":
            self.real_runs -= 1
            if self.real_runs < 0:
                run_stages(Project(self.folder))
                return ""
        if words[0] == "curl":
            wait_for(self._serves_the_champion)
        output = shell(self.folder, "sh", "-ec", command)
        if words[:2] == ["ctrflow", "init"]:
            change(Project(self.folder / words[2]), self.settings)
        return output

    def _serves_the_champion(self):
        health = shell(self.folder, "curl", "-s", self.replacements["localhost:8000"] + "/health")
        # A bundle outside a registry has an id for a version, and a server with a token may tell none.
        version = json.loads(health).get("version")
        return not isinstance(version, int) or version == Registry(Project(self.folder).registry).champion

    def _start(self, words, ready):
        is_server = words[1] == "serve"
        log = self.folder.parent / f"output-{len(self.outputs)}.txt"
        with log.open("w") as output:
            command = [*words, "--port", "0", "--workers", "1"] if is_server else words
            process = subprocess.Popen(command, cwd=self.folder, env=environment(), stdout=output, stderr=output)
        self.running.callback(process.wait, 60)
        self.running.callback(process.terminate)

        def started():
            assert process.poll() is None, log.read_text()
            return re.search(ready, log.read_text())

        found = wait_for(started)
        if is_server:
            self.replacements["localhost:8000"] = f"127.0.0.1:{found[1]}"
        return log.read_text()
