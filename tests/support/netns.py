"""A small internet of network namespaces: hosts on a bridge, NAT routers, firewalls and faults.

Each namespace is held by a process that waits on a pipe from this one, so even a killed test run
leaves none behind. No interface or rule is ever made in the machine's own namespace.
"""

import functools
import itertools
import os
import shutil
import subprocess

import pytest

PUBLIC = "203.0.113"  # reserved for documentation (RFC 5737)
GATEWAY = f"{PUBLIC}.254"  # leads nowhere: as on the internet, stray packets just vanish
TOOL_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])


def tool(name):
    return shutil.which(name, path=TOOL_PATH)


@functools.cache
def unavailable():
    """Why namespaces cannot be used here, or None."""
    if os.geteuid() != 0:
        return "network namespaces need root"
    if missing := [name for name in ("ip", "nft", "unshare", "nsenter") if not tool(name)]:
        return f"needs {', '.join(missing)} (Debian: iproute2, nftables, util-linux)"
    trial = f"{tool('ip')} link add type veth && {tool('nft')} add table ip trial"
    if subprocess.run(
        [tool("unshare"), "--net", "sh", "-c", trial], capture_output=True
    ).returncode:
        return "this kernel or container does not allow network namespaces with nftables"
    return None


class Host:
    def __init__(self):
        self._holder = subprocess.Popen(
            [tool("unshare"), "--net", "sh", "-c", "echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        # Until it speaks, the holder may still be in the machine's own namespace.
        if not self._holder.stdout.readline():
            raise RuntimeError("could not make a network namespace")
        self.pid = self._holder.pid
        self.prefix = [tool("nsenter"), f"--net=/proc/{self.pid}/ns/net"]
        self.address = None
        self._processes = []
        self.ip("link set lo up")

    def run(self, *command, input=None):
        done = subprocess.run([*self.prefix, *command], input=input, text=True, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)} failed: {done.stderr}")
        return done.stdout

    def spawn(self, *command, **options):
        """Starts a process that ends with the network, at the latest."""
        self._processes.append(subprocess.Popen([*self.prefix, *command], **options))
        return self._processes[-1]

    def ip(self, *lines):
        self.run(tool("ip"), "-batch", "-", input="\n".join(lines) + "\n")

    def configure(self, device, address):
        self.address = address
        self.ip(f"address add {address}/24 dev {device}", f"link set {device} up")

    def nft(self, rules):
        """Replaces the host's whole rule set."""
        self.run(tool("nft"), "-f", "-", input=f"flush ruleset\n{rules}\n")

    def firewall(self, incoming="", outgoing=""):
        """Rules for all but loopback. What they do not drop, passes."""
        self.nft(f"""table inet firewall {{
            chain in {{ type filter hook input priority 0; iif lo accept; {incoming}
            }}
            chain out {{ type filter hook output priority 0; oif lo accept; {outgoing}
            }}
        }}""")

    def close(self):
        for process in [*self._processes, self._holder]:
            with process:
                process.kill()


class Network:
    def __enter__(self):
        self._hosts = []
        self._numbers = itertools.count(1)
        self._switch = self.isolated_host()
        self._switch.ip("link add switch type bridge", "link set switch up")
        self._switch.configure("switch", GATEWAY)
        return self

    def __exit__(self, *_):
        for host in reversed(self._hosts):
            host.close()

    def isolated_host(self):
        self._hosts.append(Host())
        return self._hosts[-1]

    def public_host(self):
        host, number = self.isolated_host(), next(self._numbers)
        self._switch.ip(
            f"link add port{number} type veth peer name wan netns {host.pid}",
            f"link set port{number} master switch up",
        )
        host.configure("wan", f"{PUBLIC}.{number}")
        host.ip(f"route add default via {GATEWAY}")
        return host

    def host_behind_nat(self, symmetric=False):
        """Its router lets in only replies. A symmetric one takes a new port for each peer."""
        router, host = self.public_host(), self.isolated_host()
        private = f"192.168.{next(self._numbers)}"
        router.ip(
            f"link add lan type veth peer name lan netns {host.pid}",
            f"address add {private}.1/24 dev lan",
            "link set lan up",
        )
        router.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        router.nft(f"""table ip router {{
            chain in {{ type filter hook input priority 0; iifname wan drop; }}
            chain through {{ type filter hook forward priority 0; iifname wan ct state new drop; }}
            chain out {{
                type nat hook postrouting priority 100
                oifname wan masquerade {"fully-random" if symmetric else ""}
            }}
        }}""")
        host.configure("lan", f"{private}.2")
        host.ip(f"route add default via {private}.1")
        host.public_address = router.address
        return host


def split(left, right):
    """Drops, silently, all that passes between two groups of public hosts."""
    for side, other in ((left, right), (right, left)):
        for host in side:
            host.firewall(f"ip saddr {{ {', '.join(far.address for far in other)} }} drop")


def heal(hosts):
    for host in hosts:
        host.firewall()


def lose(hosts, percent):
    for host in hosts:
        host.firewall(f"numgen random mod 100 < {percent} counter drop")


def drop_large_packets(hosts, most_bytes, among):
    """These hosts lose larger packets from those `among`, and send no ICMP about it."""
    for host in among:
        host.ip("link set wan gso_max_segs 1")  # or the rule would see several segments as one
    sources = ", ".join(host.address for host in among)
    for host in hosts:
        host.firewall(f"ip saddr {{ {sources} }} ip length > {most_bytes} drop")


@pytest.fixture
def internet():
    if reason := unavailable():
        pytest.skip(reason)
    with Network() as made:
        yield made
