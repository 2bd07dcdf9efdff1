"""The functions of a preprocessed mpi.h, and those that other versions of its ABI have."""

from __future__ import annotations

import re
from collections.abc import Iterator

PROTOTYPE = re.compile(r"\bint\s+P(MPIX?_\w+)\s*\(([^()]*)\)")
OPEN_MPI_SYMBOL = re.compile(
    r"\bextern struct ompi_predefined_\w+ (ompi_\w+)|\bint (OMPI_C_MPI_\w+_NULL_COPY_FN)\s*\("
)


def parameter_type(declaration: str) -> str:
    """'const int counts[]' gives 'const int*'."""
    declaration, arrays = re.subn(r"\s*\[\w*\]", "", declaration.strip())
    unnamed = re.sub(r"(?<=[\s*])\w+$", "", declaration)
    return unnamed.strip().replace(" *", "*") + "*" * arrays


def types_in(declarations: str) -> list[str]:
    return [parameter_type(each) for each in declarations.split(",") if each.strip() not in ("", "void")]


def large_types(types: list[str], parameters: list[str]) -> list[str]:
    """Those of a call's large-count form. They are the same if it has none."""
    has_buffer = any(name.endswith("buf") for name in parameters)

    def large(kind: str, name: str) -> str:
        if (has_buffer and name.endswith("count")) or name in ("size", "position"):
            return re.sub(r"\b(int|MPI_Aint)\b", "MPI_Count", kind)
        return re.sub(r"\bint\b", "MPI_Aint", kind) if name.endswith(("displs", "unit")) else kind

    return [large(kind, name) for kind, name in zip(types, parameters)]


class Header:
    def __init__(self, text: str, newer_calls: str) -> None:
        self.text = text
        self.declared = {name: types_in(parameters) for name, parameters in PROTOTYPE.findall(text)}
        self.types = dict(self.declared)
        self.optional: dict[str, None] = {}  # the MPI in the process may lack them
        self.is_open_mpi = "ompi_predefined_communicator_t" in text
        for line in newer_calls.splitlines():
            if line and not line.startswith("#"):
                name, types = line.split(":")
                self.add(name, types_in(types))

    def add(self, name: str, types: list[str]) -> None:
        """Versions differ in const, which is no part of an ABI."""
        known = self.types.setdefault(name, types)
        if ", ".join(known).replace("const ", "") != ", ".join(types).replace("const ", ""):
            raise ValueError(f"mpi.h declares {name} with {known}, and Ferry expects {types}")
        self.optional[name] = None

    def add_persistent_form(self, stem: str) -> None:
        """Open MPI 4 has these collectives as extensions."""
        for prefix in ("MPI", "MPIX") if self.is_open_mpi else ("MPI",):
            self.add(f"{prefix}_{stem}_init", [*self.types[f"MPI_{stem}"], "MPI_Info", "MPI_Request*"])

    def names_for(self, stem: str, parameters: list[str]) -> Iterator[str]:
        """The functions to wrap for a name in the table."""
        plain, large = f"MPI_{stem}", f"MPI_{stem}_c"
        if plain in self.types and large_types(self.types[plain], parameters) != self.types[plain]:
            self.add(large, large_types(self.types[plain], parameters))
        yield from (name for name in (plain, large, f"MPIX_{stem}") if name in self.types)

    def supplement(self) -> str:
        """A header that declares what mpi.h lacks, and makes weak all that a process may lack."""
        lines = ["// Generated from newer_calls.txt and calls.txt.", "#pragma once", "#include <mpi.h>"]
        if "MPI_Session" not in self.text:
            lines.append(f"using MPI_Session = {'struct ompi_instance_t*' if self.is_open_mpi else 'int'};")
        lines.append('extern "C" {')
        for name in self.optional:
            parameters = ", ".join(self.types[name])
            lines.append(f"[[gnu::weak]] int P{name}({parameters});")
            if name not in self.declared:
                lines.append(f"int {name}({parameters});")
        symbols = dict.fromkeys("".join(groups) for groups in OPEN_MPI_SYMBOL.findall(self.text))
        lines += [f"#pragma weak {symbol}" for symbol in symbols]
        return "\n".join([*lines, "}", ""])
