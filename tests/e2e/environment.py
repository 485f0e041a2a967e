"""What the program under test gets of the developer's environment."""

import os


def inherited_variables() -> dict[str, str]:
    """No setting of llama.cpp or Ollama but the store, and no registry, so that no test asks the real one."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "OLLAMA_MODELS" or not name.startswith(("LLAMA_", "OLLAMA_"))
    }
    return kept | {"IX_OLLAMA_REGISTRY": "none"}
