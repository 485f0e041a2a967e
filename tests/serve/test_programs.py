"""Programs that people point at the server, unchanged. Each test skips unless its program is on PATH."""

import json
import os
import shutil
import subprocess

import pytest

from scripted_model import cut, write_scripted_model
from served import Server

EDIT = "note.txt\n```\nedited by the model\n```\n"
COMMAND = {"name": "exec_command", "arguments": {"cmd": "echo from the model > note.txt"}}
SCRIPTS = {
    "plain": cut("All done."),
    "edit": cut(EDIT),
    "run": cut(f"<tool_call>\n{json.dumps(COMMAND)}\n</tool_call>"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(write_scripted_model(tmp_path_factory.mktemp("model") / "model.gguf", SCRIPTS)) as running:
        yield running


def run(folder, program, *arguments, **env):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    env = os.environ | {"HOME": str(folder)} | env
    result = subprocess.run(
        [program, *arguments],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_codex_runs_a_command_and_ends_its_turn(server, tmp_path):
    provider = f'model_providers.local={{name="local", base_url="{server.url}/v1"}}'
    settings = ["-c", provider, "-c", "model_provider=local", "-c", "analytics.enabled=false", "-m", "local"]
    said = run(tmp_path, "codex", "exec", *settings, "--skip-git-repo-check", "-s", "danger-full-access", "cue:run;")
    assert (said.strip(), (tmp_path / "note.txt").read_text()) == ("All done.", "from the model\n")


def test_aider_edits_a_file(server, tmp_path):
    (tmp_path / "note.txt").write_text("old\n")
    quiet = ["--no-git", "--yes-always", "--no-check-update", "--no-analytics", "--no-show-model-warnings"]
    api = ["--model", "openai/local", "--openai-api-base", f"{server.url}/v1", "--openai-api-key", "none"]
    run(tmp_path, "aider", *quiet, *api, "--message", "cue:edit;", "note.txt", LITELLM_LOCAL_MODEL_COST_MAP="True")
    assert (tmp_path / "note.txt").read_text() == "edited by the model\n"
