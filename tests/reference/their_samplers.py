"""llama.cpp's samplers, from its shared library. It is a program of its own, to keep that library away from Torch's.

    their_samplers.py FOLDER MODEL <CASES

FOLDER has lib/libllama.so and include/llama.h. The cases and the output are those of kept_candidates.cpp, and each step
also tells which token was sampled.
"""

import ctypes
import json
import math
import re
import sys
from ctypes import c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

DEFAULTS = {
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "typical_p": 1,
    "temperature": 0.8,
    "min_keep": 0,
    "top_n_sigma": -1,
}
DEFAULTS |= {"xtc_probability": 0, "xtc_threshold": 0.1, "dynatemp_range": 0, "dynatemp_exponent": 1, "mirostat": 0}
DEFAULTS |= {"dry_multiplier": 0, "dry_base": 1.75, "dry_allowed_length": 2, "dry_penalty_last_n": 64}


class TokenData(ctypes.Structure):
    _fields_ = (("id", c_int32), ("logit", c_float), ("p", c_float))


class TokenArray(ctypes.Structure):
    _fields_ = (("data", ctypes.POINTER(TokenData)), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


class ModelParams(ctypes.Structure):
    _fields_ = (("more_than_it_needs", c_int64 * 64),)


class Samplers:
    def __init__(self, folder: Path, model: str):
        self.library = ctypes.CDLL(str(folder / "lib" / "libllama.so"))
        self.header = (folder / "include" / "llama.h").read_text()
        self.library.llama_backend_init()
        self.library.llama_model_default_params.restype = ModelParams
        loaded = self.call("llama_model_load_from_file", model.encode(), self.library.llama_model_default_params())
        self.vocabulary = self.call("llama_model_get_vocab", loaded)

    def call(self, name: str, *arguments: Any) -> c_void_p:
        function = getattr(self.library, name)
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def chain(self, options: dict[str, Any], size: int) -> list[c_void_p]:
        """As common_sampler_init builds it."""
        number = {name: c_float(value) for name, value in options.items() if isinstance(value, int | float)}
        keep = c_size_t(options["min_keep"])
        breakers = [text.encode() for text in options.get("dry_sequence_breakers", ["\n", ":", '"', "*"])]
        context = [1 << 20] if re.search(r"llama_sampler_init_dry\([^)]*n_ctx_train", self.header) else []
        dry = [
            number["dry_multiplier"],
            number["dry_base"],
            options["dry_allowed_length"],
            options["dry_penalty_last_n"],
        ]
        stages = {
            "d": [
                "dry",
                self.vocabulary,
                *context,
                *dry,
                (c_char_p * len(breakers))(*breakers),
                c_size_t(len(breakers)),
            ],
            "s": ["top_n_sigma", number["top_n_sigma"]],
            "k": ["top_k", options["top_k"]],
            "y": ["typical", number["typical_p"], keep],
            "p": ["top_p", number["top_p"], keep],
            "m": ["min_p", number["min_p"], keep],
            "x": ["xtc", number["xtc_probability"], number["xtc_threshold"], keep, 1],
            "t": ["temp_ext", number["temperature"], number["dynatemp_range"], number["dynatemp_exponent"]],
            "i": ["infill", self.vocabulary],
        }
        chosen = [*(stages[letter] for letter in options.get("samplers", "dskypmxt")), ["dist", 1]]
        if options["mirostat"]:
            rates = [number["mirostat_tau"], number["mirostat_eta"]]
            last = ["mirostat", size, 1, *rates, 100] if options["mirostat"] == 1 else ["mirostat_v2", 1, *rates]
            chosen = [["temp", number["temperature"]], last]
        return [self.call(f"llama_sampler_init_{name}", *arguments) for name, *arguments in chosen]

    def run(self, case: dict[str, Any]) -> None:
        size = len(case["steps"][0]["logits"])
        chain = self.chain(DEFAULTS | case["options"], size)
        for sampler in chain:
            for token in case["history"]:
                self.call("llama_sampler_accept", sampler, token)
        for step in case["steps"]:
            data = (TokenData * size)(*(TokenData(token, logit, 0) for token, logit in enumerate(step["logits"])))
            array = TokenArray(data, size, -1, False)
            for sampler in chain:
                self.call("llama_sampler_apply", sampler, ctypes.byref(array))
            kept = {each.id: each.p for each in array.data[: array.size] if each.logit > -math.inf}
            print(json.dumps({"kept": kept, "sampled": array.data[array.selected].id}))


if __name__ == "__main__":
    samplers = Samplers(Path(sys.argv[1]), sys.argv[2])
    for line in sys.stdin:
        samplers.run(json.loads(line))
