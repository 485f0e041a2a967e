"""Runs llama.cpp's converter.

It needs its own version of the gguf package, so it lives in a worker process, which imports Torch only once.
"""

import contextlib
import importlib
import logging
import multiprocessing
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock


class TheirConverter:
    def __init__(self, source: Path):
        context = multiprocessing.get_context("spawn")
        self._worker = ProcessPoolExecutor(1, context, initializer=_find_modules_in, initargs=(source,))

    def __call__(
        self,
        folder: Path,
        output: Path,
        flags: Sequence[str] = ("--outtype", "f32"),
        vocabulary: Path | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> Path:
        """As convert_hf_to_gguf.py with those flags. `config` adds to config.json, or with ... takes a key out.

        It knows tokenizers by their hashes and refuses a made-up one. For those, `vocabulary` is a GGUF file whose
        tokenizer keys it copies.
        """
        arguments = [str(folder), "--outfile", str(output), *flags]
        self._worker.submit(_convert, arguments, vocabulary, dict(config or {})).result()
        return output

    def stop(self) -> None:
        self._worker.shutdown()


def _find_modules_in(source: Path) -> None:
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    logging.basicConfig(level=logging.WARNING)


def _convert(arguments: list[str], vocabulary: Path | None, config: dict[str, Any]) -> None:
    script = importlib.import_module("convert_hf_to_gguf")
    load_config = script.ModelBase.load_hparams
    find_class = script.get_model_class

    def changed_config(*given: Any, **named: Any) -> dict[str, Any]:
        whole = load_config(*given, **named) | config
        return {key: value for key, value in whole.items() if value is not ...}

    def patched_class(name: str, mmproj: bool) -> Any:
        theirs = find_class(name, mmproj)
        # The script keeps --no-mtp and --mtp in the class, where they would outlive this conversion.
        for flag in ("no_mtp", "mtp_only"):
            patches.enter_context(mock.patch.object(theirs, flag, False))
        if not vocabulary:
            return theirs
        # Mistral 3's class hands its work to classes inside it.
        for each in [theirs, *(inner for inner in vars(theirs).values() if isinstance(inner, type))]:
            patches.enter_context(mock.patch.object(each, "set_vocab", lambda self: _copy_vocabulary(vocabulary, self)))
        return theirs

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(sys, "argv", ["convert_hf_to_gguf.py", *arguments]))
        patches.enter_context(mock.patch.object(script.ModelBase, "load_hparams", staticmethod(changed_config)))
        patches.enter_context(mock.patch.object(script, "get_model_class", patched_class))
        script.main()


def _copy_vocabulary(path: Path | None, converter: Any) -> None:
    for key, field in importlib.import_module("gguf").GGUFReader(path).fields.items():
        if key.startswith("tokenizer."):
            converter.gguf_writer.add_key_value(key, field.contents(), *field.types)
