"""Writes the C++ source of Ferry's MPI entry points, and a supplement to mpi.h, from the call tables."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from header import Header

ROW = re.compile(r"([\w ]+)\((.*?)\): (.*)")
ERROR_HANDLER_OWNERS = ("MPI_Win", "MPI_File", "MPI_Comm")
SIDE_FIELDS = {
    "buf": "pointer",
    "count": "counts",
    "displs": "displacements",
    "type": "type",
    "types": "types",
}
CALL_FIELDS = ("op", "root", "comm", "info")
ACCESS_SIDES = {"o": "origin", "c": "compare", "r": "result", "t": "target"}
ACCESS_FIELDS = ("rank", "displacement", "op", "window")
PREAMBLE = """\
// Generated from calls.txt.
#include "mpi/entry_points.hpp"

using namespace ferry;
using namespace ferry::p2p;
using namespace ferry::mpi;
"""


@dataclass(frozen=True)
class Function:
    """One MPI function: the header's types with the table's parameter names."""

    name: str
    types: list[str]
    parameters: list[str]

    def native(self, **replaced: str) -> str:
        arguments = ", ".join(replaced.get(name, name) for name in self.parameters)
        return f"P{self.name}({arguments})"

    def native_with_other_data(self) -> str:
        count = dict(zip(self.parameters, self.types)).get("count")
        call = self.native(
            buf="d.writable()", count=f"static_cast<{count}>(d.count)", type="d.type", request="started"
        )
        return f"[&](const Data& d, [[maybe_unused]] MPI_Request* started) {{ return {call}; }}"

    def error_handler_owner(self) -> str:
        for kind, name in zip(self.types, self.parameters):
            if kind in ERROR_HANDLER_OWNERS:
                return f"Window{{{name}}}" if kind == "MPI_Win" else name
        return "MPI_COMM_NULL"

    def define(self, body: str) -> str:
        declared = ", ".join(f"{kind} {name}" for kind, name in zip(self.types, self.parameters))
        return (
            f'extern "C" FERRY_EXPORT int {self.name}({declared}) {{\n'
            f'  static constexpr const char* call = "{self.name}";\n'
            f"  const auto native = [&] {{ return {self.native()}; }};\n"
            f"  return {body};\n}}\n"
        )

    def datatype_of(self, buffer: str) -> str:
        """A handle of zero stands for an array of them."""
        side = buffer.removesuffix("buf")
        if f"{side}types" in self.parameters:
            return "MPI_Datatype{}"
        return next((name for name in (f"{side}type", "type") if name in self.parameters), "MPI_BYTE")

    def subject(self) -> str:
        """Its mpi::Subject."""
        names = self.parameters
        fields = {}
        for peer, tag in (("to", "stag"), ("from", "rtag")):
            if peer in names:
                fields[peer] = f"Addressed{{{peer}, {tag if tag in names else 'tag'}}}"
        if "root" in names:
            fields["root"] = "root"
        if "rank" in names:
            fields["target"] = "rank"
        if "comm" in names:
            fields["comm"] = "comm"
        if self.name.startswith(("MPI_Wait", "MPI_Start")):
            handles = "count, requests" if "count" in names else "1, request"
            fields["awaited" if "Wait" in self.name else "started"] = f"GivenRequests{{{handles}}}"
        elif len(names) > 1 and self.types[-1] == "MPI_Request*":
            fields["made"] = names[-1]
        return "Subject{" + ", ".join(f".{field} = {value}" for field, value in fields.items()) + "}"

    def define_handled(self, work: str) -> str:
        names = [name for name in self.parameters if name.endswith("buf")]
        buffers = ", ".join(f"{{{name}, {self.datatype_of(name)}}}" for name in names)
        owner = self.error_handler_owner()
        work = work.replace(" with)", f" {self.native_with_other_data()})")
        lambdas = f"[&] {{ return {self.subject()}; }}, [&] {{ return {work}; }}"
        return self.define(f"enter(call, {owner}, {{{buffers}}}, native, {lambdas})")


def forms(header: Header, stem: str, parameters: list[str]) -> Iterator[Function]:
    for name in header.names_for(stem, parameters):
        types = header.types[name]
        if len(types) != len(parameters):
            raise ValueError(f"{name} has {len(types)} parameters, not {len(parameters)}")
        yield Function(name, types, parameters)


def side(prefix: str, parameters: list[str]) -> str:
    values = []
    for role, field in SIDE_FIELDS.items():
        for name in set(parameters) & {role, prefix + role}:
            values.append(f".{field} = " + (f"const_cast<void*>({name})" if role == "buf" else name))
    return "{" + ", ".join(values) + "}"


def argument_from_call(name: str, kind: str) -> str:
    """Where a coll::Call `c` holds the argument for this parameter."""
    if name == "request":
        return "started"
    if name in CALL_FIELDS:
        return f"c.{name}"
    role = name if name in SIDE_FIELDS else name[1:]
    field = f"c.{'send' if name == 's' + role else 'receive'}.{SIDE_FIELDS[role]}"
    return f"{field}.as<{kind}>()" if role in ("count", "displs") else field


def native_from(record: str, function: Function, arguments: dict[str, str]) -> str:
    return f"[]({record}, [[maybe_unused]] MPI_Request* started) {{ return {function.native(**arguments)}; }}"


def perform(layer: str, function: Function, fields: dict[str, str], may_block: bool = False) -> str:
    record = ", ".join(f".{field} = {value}" for field, value in fields.items())
    request = "request" if "request" in function.parameters else "nullptr"
    argument = f"after_origins(coll::Call{{{record}}})" if may_block else f"{{{record}}}"
    return function.define_handled(f"{layer}::perform({argument}, {request})")


def collective(function: Function, kind: str, timing: str) -> str:
    names = function.parameters
    arguments = {name: argument_from_call(name, kind) for kind, name in zip(function.types, names)}
    fields = {
        "name": "call",
        "kind": f"coll::Kind::{kind}",
        "timing": f"coll::Timing::{timing}",
        "send": side("s", names),
        "receive": side("r", names),
        **{name: name for name in CALL_FIELDS if name in names},
        "host_call": native_from("const coll::Call& c", function, arguments),
    }
    may_block = timing != "nonblocking" and "comm" in names
    return perform("coll", function, fields, may_block)


def argument_from_access(name: str, kind: str) -> str:
    """Where an rma::Access `a` holds the argument for this parameter."""
    if name == "request":
        return "started"
    if name in ACCESS_FIELDS:
        return f"a.{name}"
    if name == "type":
        return "a.target.type"
    data = f"a.{ACCESS_SIDES[name[0]]}"
    return {"buf": f"{data}.writable()", "count": f"narrow<{kind}>({data}.count)", "type": f"{data}.type"}[
        name[1:]
    ]


def one_sided(function: Function, verb: str) -> str:
    names = function.parameters
    fields = {"name": "call", "verb": f"rma::Verb::{verb}"}
    for prefix, field in ACCESS_SIDES.items():
        if field == "target" or f"{prefix}buf" in names:
            pointer = "nullptr" if field == "target" else f"{prefix}buf"
            shape = "1, type" if "type" in names else f"{prefix}count, {prefix}type"
            fields[field] = f"{{{pointer}, {shape}}}"
    arguments = {name: argument_from_access(name, kind) for kind, name in zip(function.types, names)}
    fields |= {name: name for name in ACCESS_FIELDS if name in names}
    fields["has_request"] = "true" if "request" in names else "false"
    fields["host_call"] = native_from("const rma::Access& a", function, arguments)
    return perform("rma", function, fields)


def file_accesses(stem: str, parameters: list[str], work: str, header: Header) -> Iterator[str]:
    position, *is_collective = work.split()
    offset = "offset" if "offset" in parameters else "0"
    for direction in ("read", "write"):
        for timing, name, last, outputs in (
            ("blocking", stem.replace("access", direction), ["status"], "status, nullptr"),
            ("nonblocking", stem.replace("access", f"i{direction}"), ["request"], "nullptr, request"),
            ("split", stem.replace("access", direction) + "_begin", [], "nullptr, nullptr"),
        ):
            access = (
                f"io::Direction::{direction}, io::Position::{position}, io::Timing::{timing}, "
                f"{'true' if is_collective else 'false'}, file, {offset}, {{buf, count, type}}"
            )
            first = "after_origins" if is_collective and timing != "nonblocking" else ""
            call = f"io::perform({first}(io::Access{{{access}}}), {outputs}, with)"
            for function in forms(header, name, [*parameters, *last]):
                yield function.define_handled(call)


def definitions(section: str, line: str, header: Header) -> Iterator[str]:
    if section == "unwrapped":
        return
    row = ROW.fullmatch(line)
    if row is None:
        raise ValueError(f"cannot read the row: {line}")
    parameters, work = row[2].split(), row[3]
    for stem in row[1].split():
        if section == "handled":
            yield from (function.define_handled(work) for function in forms(header, stem, parameters))
            continue
        if section == "file":
            yield from file_accesses(stem, parameters, work, header)
            continue
        if section == "one-sided":
            with_request = forms(header, f"R{stem.lower()}", [*parameters, "request"])
            yield from (
                one_sided(function, work) for function in [*forms(header, stem, parameters), *with_request]
            )
            continue
        if "comm" in parameters:
            header.add_persistent_form(stem)
        timings = {
            "blocking": forms(header, stem, parameters),
            "nonblocking": forms(header, f"I{stem.lower()}", [*parameters, "request"]),
            "persistent": forms(header, f"{stem}_init", [*parameters, "info", "request"]),
        }
        for timing, functions in timings.items():
            yield from (collective(function, work, timing) for function in functions)


def generate(table: str, header: Header) -> str:
    parts = [PREAMBLE]
    header.add_persistent_form("Barrier")
    section = ""
    for line in table.splitlines():
        if line.startswith("["):
            section = line.strip("[]")
        elif line and not line.startswith("#"):
            parts.extend(definitions(section, line, header))
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("table", "newer_calls", "header", "source", "supplement"):
        parser.add_argument(name, type=Path)
    paths = parser.parse_args()
    header = Header(paths.header.read_text(), paths.newer_calls.read_text())
    paths.source.write_text(generate(paths.table.read_text(), header))
    paths.supplement.write_text(header.supplement())


if __name__ == "__main__":
    main()
