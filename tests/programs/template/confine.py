"""Runs a command twice under a setting that children inherit. Usage: SETTING (1 | 2) COMMAND..."""

import ctypes
import os
import struct
import subprocess
import sys

setting, value, *command = sys.argv[1:]
libc, value = ctypes.CDLL(None), int(value)
IOPRIO_SET, SET_MEMPOLICY = {"x86_64": (251, 238), "aarch64": (30, 237)}[os.uname().machine]

if setting == "I/O priority":
    failed = libc.syscall(IOPRIO_SET, 1, 0, 2 << 13 | value + 5)
elif setting == "memory policy":
    failed = libc.syscall(SET_MEMPOLICY, value, ctypes.byref(ctypes.c_ulong(1)), ctypes.c_ulong(64))
else:  # Refuses one system call that does not exist.
    lines = [(0x20, 0, 0, 0), (0x15, 0, 1, 9000 + value), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in lines))
    program = struct.pack("HP", len(lines), ctypes.addressof(code))
    failed = libc.prctl(38, 1, 0, 0, 0) or libc.prctl(22, 2, program, 0, 0)
if failed:
    print(f"cannot set the {setting} here", file=sys.stderr)
    sys.exit(77)
for _ in range(2):
    subprocess.run(command, check=True, timeout=120)
