"""Zip files that no careful writer would make."""

import struct
import warnings
import zipfile

# Offset and layout in the local header; in the directory, each lies two bytes further.
_FIELDS = {"flags": (6, "<H"), "method": (8, "<H"), "crc": (14, "<I"), "size": (22, "<I")}


def append(wheel, name, content=b""):
    """RECORD does not learn of it."""
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr(name, content)


def forge(wheel, name, *, local=True, central=True, **fields):
    content = bytearray(wheel.read_bytes())
    with zipfile.ZipFile(wheel) as archive:
        starts = [archive.getinfo(name).header_offset] * local
        starts += [content.index(name.encode(), archive.start_dir) - 46 + 2] * central
    for start in starts:
        for field, value in fields.items():
            offset, layout = _FIELDS[field]
            struct.pack_into(layout, content, start + offset, value)
    wheel.write_bytes(content)


def replace_once(wheel, old, new):
    content = wheel.read_bytes()
    assert old in content
    wheel.write_bytes(content.replace(old, new, 1))


def restate(wheel, name, **fields):
    """Change what the directory says about a member, by the names of `ZipInfo`."""
    with zipfile.ZipFile(wheel, "a") as archive:
        for field, value in fields.items():
            setattr(archive.getinfo(name), field, value)
        archive.comment = b""  # Makes it write the directory again.


def write_directory(path, entries, name=b"a"):
    """An archive that is only a directory."""
    entry = struct.pack("<4s24xH16x", b"PK\1\2", len(name)) + name
    end = struct.pack("<4s8xIIH", b"PK\5\6", len(entry) * entries, 0, 0)
    path.write_bytes(entry * entries + end)
