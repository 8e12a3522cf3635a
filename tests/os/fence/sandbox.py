"""sandbox.py KIND COMMAND...: runs the command with the system calls that such a sandbox has on x86-64."""

import ctypes
import errno
import os
import struct
import sys

LOAD, IF_EQUAL, RETURN, ALLOW, FAIL = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
PROCESS_VM_READV, PROCESS_VM_WRITEV, SECCOMP, SPEC_ALLOW = 310, 311, 317, 4


def fail(number, error):
    return [(IF_EQUAL, 0, 1, number), (RETURN, 0, 0, FAIL | error)]


RULES = {
    "docker 20.10": fail(PROCESS_VM_READV, errno.EPERM) + fail(PROCESS_VM_WRITEV, errno.EPERM),
    "gvisor": [(IF_EQUAL, 0, 3, SECCOMP), (LOAD, 0, 0, 24), *fail(SPEC_ALLOW, errno.EINVAL)],
    "no seccomp": fail(SECCOMP, errno.ENOSYS),
}
steps = [(LOAD, 0, 0, 0), *RULES[sys.argv[1]], (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0  # no new privileges
assert libc.syscall(SECCOMP, 1, 0, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
