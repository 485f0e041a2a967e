"""What the program under test gets of the developer's environment."""

import os
import re
import tempfile

IS_UNDER_WINE = "IX_WINDOWS_PROGRAM" in os.environ
STATE = tempfile.TemporaryDirectory()  # for the chats that tests have


def with_linux_paths(text: str) -> str:
    """Under Wine, Z: is the root folder. Only the paths are respelled, so every other backslash stays."""
    path = rf"""(?:Z:[/\\]|{re.escape(tempfile.gettempdir())}/)[^\s"']*"""
    return re.sub(path, lambda found: re.sub(r"\\+", "/", found[0].removeprefix("Z:")), text)


def inherited_variables() -> dict[str, str]:
    """No setting of llama.cpp or Ollama but the store, and no registry, so that no test asks the real one."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "OLLAMA_MODELS" or not name.startswith(("LLAMA_", "OLLAMA_"))
    }
    return kept | {"IX_OLLAMA_REGISTRY": "none", "XDG_STATE_HOME": STATE.name}
