"""Ray is only ever started in a network namespace that has nothing but loopback."""

import os
import shutil
import socket
import subprocess
import sys

_MARK = "OARLOCK_ISOLATED"


def is_isolated():
    return _MARK in os.environ and [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"]


def _is_up(name):
    import psutil

    return psutil.net_if_stats()[name].isup


def isolated(*command):
    """The command line that runs `command` in a new namespace."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = f'ip link set lo up && exec env -u RAY_ADDRESS {_MARK}=1 "$@"'
    return ["unshare", "--net", *as_root, "sh", "-c", script, "sh", *map(str, command)]


def can_isolate():
    has_tools = sys.platform == "linux" and all(map(shutil.which, ("unshare", "ip")))
    return has_tools and not subprocess.run(isolated("true"), capture_output=True).returncode


def listeners():
    """The local address of every socket that listens in this namespace."""
    lines = subprocess.run(["ss", "-Hltun"], capture_output=True, text=True, check=True).stdout.splitlines()
    return {line.split()[4].rpartition(":")[0] for line in lines}


def packets_without_a_route():
    """Any try at reaching beyond the namespace adds to this."""
    with open("/proc/net/snmp", encoding="ascii") as counters, open("/proc/net/snmp6", encoding="ascii") as six:  # noqa: PTH123
        names, numbers = (next(counters).split() for _ in range(2))
        return int(numbers[names.index("OutNoRoutes")]) + int(dict(map(str.split, six))["Ip6OutNoRoutes"])
