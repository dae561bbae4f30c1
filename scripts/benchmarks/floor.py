"""The least that a converter must do: inflate, check, hash and compress. It makes no package.

Arguments: zstd's level and settings as JSON, and the wheels.
"""

import hashlib
import json
import os
import sys
import zipfile
from pathlib import Path

import zstandard
from isal import isal_zlib

zipfile.zlib, zipfile.crc32 = isal_zlib, isal_zlib.crc32

preset, *wheels = sys.argv[1:]
level, settings = json.loads(preset)
parameters = zstandard.ZstdCompressionParameters.from_level(
    level, **settings, threads=len(os.sched_getaffinity(0)), write_checksum=True
)
Path("out").mkdir()
for wheel in map(Path, wheels):
    target = Path("out", wheel.name).with_suffix(".conda").open("wb")
    compressor = zstandard.ZstdCompressor(compression_params=parameters)
    with zipfile.ZipFile(wheel) as archive, compressor.stream_writer(target) as stream:
        for name in sorted(archive.namelist()):
            digest = hashlib.sha256()
            with archive.open(name) as member:
                while chunk := member.read(1 << 20):
                    digest.update(chunk)
                    stream.write(chunk)
    del compressor, stream
