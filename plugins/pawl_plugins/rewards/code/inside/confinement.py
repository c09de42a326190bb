"""The limits that a process takes on, for good, before it runs a solution or its tests."""

import ctypes
import errno
import os
import resource
import signal
from typing import NamedTuple

MAX_THREADS = 32
MAX_OPEN_FILES = 64

# Left out, among others: whatever starts a process, reaches another, opens a socket, or holds memory that
# RLIMIT_AS does not count (memfd, System V, mounts).
_HARMLESS_CALLS = """
    read readv pread64 write writev pwrite64 lseek close close_range dup dup2 dup3 fcntl ioctl flock fsync fdatasync
    open openat stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 getdents64 sendfile
    readlink readlinkat getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 symlink
    symlinkat truncate ftruncate chmod fchmod fchmodat umask utimensat listxattr
    brk mmap munmap mremap mprotect madvise msync
    pipe pipe2 socketpair getsockname sendto recvfrom poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait
    epoll_pwait futex set_robust_list rseq sched_yield sched_getaffinity
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer pause nanosleep clock_nanosleep
    clock_gettime clock_getres gettimeofday time times getrusage getrandom uname sysinfo
    getpid getppid gettid getuid geteuid getgid getegid exit exit_group
"""
_ALLOW, _FAIL_WITH, _MASKED_EQUAL, _CLONE_THREAD = 0x7FFF0000, 0x00050000, 7, 0x10000


class Limits(NamedTuple):
    """Sizes are in bytes."""

    seconds: float
    memory: int
    scratch: int
    output: int


class _Condition(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("how", ctypes.c_int), ("mask", ctypes.c_uint64), ("value", ctypes.c_uint64))


class Confinement:
    def __init__(self, limits: Limits, uid: int | None) -> None:
        self.limits, self._uid = limits, uid
        self._seccomp = ctypes.CDLL("libseccomp.so.2")
        self._seccomp.seccomp_init.restype = ctypes.c_void_p
        # ENOSYS makes the C library fall back from `clone3`, whose flags a filter cannot see.
        self._filter = ctypes.c_void_p(self._seccomp.seccomp_init(_FAIL_WITH | errno.ENOSYS))
        for call in _HARMLESS_CALLS.split():
            self._allow(call)
        self._allow("clone", _Condition(0, _MASKED_EQUAL, _CLONE_THREAD, _CLONE_THREAD))
        self._allow("prlimit64", _Condition(0, _MASKED_EQUAL, 0xFFFFFFFF, 0))  # Process 0 is the caller.

    def enter(self) -> None:
        if self._uid:
            os.setgroups([])
            os.setgid(self._uid)
            os.setuid(self._uid)
        for kind, most in {
            resource.RLIMIT_AS: self.limits.memory,
            resource.RLIMIT_FSIZE: self.limits.output,
            resource.RLIMIT_CPU: int(self.limits.seconds) + 2,  # For a solution that disarms the timer.
            resource.RLIMIT_NPROC: MAX_THREADS,
            resource.RLIMIT_NOFILE: MAX_OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }.items():
            resource.setrlimit(kind, (most, most))
        for fatal in (signal.SIGALRM, signal.SIGPROF, signal.SIGXFSZ):
            signal.signal(fatal, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, self.limits.seconds)
        _succeed(self._seccomp.seccomp_load(self._filter))

    def _allow(self, call: str, *conditions: _Condition) -> None:
        if (number := self._seccomp.seccomp_syscall_resolve_name(call.encode())) >= 0:  # This CPU may lack the call.
            array = (_Condition * len(conditions))(*conditions)
            _succeed(self._seccomp.seccomp_rule_add_array(self._filter, _ALLOW, number, len(conditions), array))


def _succeed(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"seccomp: {os.strerror(-result)}")
