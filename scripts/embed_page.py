"""embed_page.py FOLDER...: prints the C++ source of page_files(), which has every file in the folders."""

import sys
from pathlib import Path

# Only octal escapes have a fixed length. Two question marks could start a trigraph.
SPELLINGS = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in range(256)]
LINE_BYTES = 200


def literal(data: bytes) -> str:
    lines = (data[start : start + LINE_BYTES] for start in range(0, len(data) + 1, LINE_BYTES))
    return "\n".join('"' + "".join(SPELLINGS[byte] for byte in line) + '"' for line in lines)


def main(folders: list[Path]) -> None:
    print('#include "runtime/serve/page_files.h"')
    print("static constexpr ix::PageFile kFiles[] = {")
    for folder in folders:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not path.name.startswith("."):
                data = path.read_bytes()
                print(f'{{"{path.relative_to(folder).as_posix()}", {{{literal(data)}, {len(data)}}}}},')
    print("};")
    print("std::span<const ix::PageFile> ix::page_files() { return kFiles; }")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
