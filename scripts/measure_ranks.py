"""Measures one model over two MPI ranks against one rank, for the figures in docs/hosts.md. Run it as root.

    measure_ranks.py --ours ./inference-x -m model.gguf speed
    measure_ranks.py --ours ./inference-x -m model.gguf memory

For `speed`, each host is a network namespace with one core. This script is the link between them, and holds each packet
for 1 ms. It also is the client, and has no core of its own.
"""

import argparse
import asyncio
import contextlib
import fcntl
import os
import re
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

from measure_server import Server, summary, tokens

ADDRESSES = ["10.77.0.1", "10.77.0.2"]
DELAY_SECONDS = 0.001
MPIRUN = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "--oversubscribe"]


def shell(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


class Link:
    """Two TUN devices, and a thread that carries the packets of each to the other."""

    def __init__(self) -> None:
        set_interface, tun_without_header = 0x400454CA, 0x1001
        self.ends = [os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK) for _ in ADDRESSES]
        for number, end in enumerate(self.ends):
            fcntl.ioctl(end, set_interface, struct.pack("16sH", f"link{number}".encode(), tun_without_header))
        self.bytes = 0
        threading.Thread(target=self.carry, daemon=True).start()

    def carry(self) -> None:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))  # a wire does not wait for a core
        packets: deque[tuple[float, int, bytes]] = deque()
        while True:
            timeout = max(0, packets[0][0] - time.monotonic()) if packets else None
            for end in select.select(self.ends, [], [], timeout)[0]:
                try:
                    packet = os.read(end, 1 << 16)
                except OSError:  # the second host is gone
                    return
                self.bytes += len(packet)
                packets.append((time.monotonic() + DELAY_SECONDS, sum(self.ends) - end, packet))
            while packets and packets[0][0] <= time.monotonic():
                with contextlib.suppress(OSError):  # the other end is not up yet
                    os.write(*packets.popleft()[1:])


@contextlib.contextmanager
def second_host(folder: Path) -> Iterator[tuple[Link, list[str]]]:
    """Gives the link, and mpirun's flags. This process is on the first host."""
    link, cores = Link(), sorted(os.sched_getaffinity(0))
    with subprocess.Popen(
        ["unshare", "--net", "--uts", "sh", "-c", "hostname second; echo; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as host:
        assert host.stdout and host.stdout.readline()
        enter = f"nsenter --net --uts --target {host.pid}"
        shell(f"ip link set link1 netns {host.pid}")
        for number, prefix in enumerate(["", enter]):
            shell(f"{prefix} ip address add {ADDRESSES[number]}/24 dev link{number}")
            shell(f"{prefix} ip link set link{number} mtu 9000 up && {prefix} ip link set lo up")
        agent = folder / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nexec {enter} taskset -c {cores[1]} sh -c "$*"\n')
        agent.chmod(0o755)
        yield link, ["--host", ",".join(ADDRESSES), "--mca", "plm_rsh_agent", str(agent), "--mca", "btl", "self,tcp"]


@contextlib.contextmanager
def serving(program: list[str], args: argparse.Namespace) -> Iterator[tuple[Server, str]]:
    """Gives the server, and what it has logged while starting."""
    command = [*program, "-m", args.model.resolve(), "--serve", "--port", "0", "-t", "1", "--no-speculate"]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log) as job:
        try:
            while not (found := re.search(r"listening on .*:(\d+)\n", text := Path(log.name).read_text())):
                if job.poll() is not None:
                    raise RuntimeError(text)
                time.sleep(0.05)
            yield Server(int(found[1]), job.pid), text
        finally:
            job.terminate()


async def prefill_rate(server: Server, seed: int, length: int) -> float:
    times = await server.complete(tokens(length, seed), 1)
    return length / (times[1] - times[0])


async def decode_rate(server: Server, seed: int, streams: int) -> float:
    """The clock runs while all the streams do."""
    runs = await asyncio.gather(*(server.complete(tokens(8, 100 * seed + n), 32) for n in range(streams)))
    start, end = max(times[2] for times in runs), min(times[-2] for times in runs)
    return sum(start < moment <= end for times in runs for moment in times) / (end - start)


def speed(args: argparse.Namespace) -> None:
    if not args.isolated:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, "--isolated"])
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    works: dict[str, Callable[[Server, int], Coroutine[Any, Any, float]]] = {
        f"prefill {args.prompt}": lambda server, seed: prefill_rate(server, seed, args.prompt),
        "8 streams": lambda server, seed: decode_rate(server, seed, 8),
        "16 streams": lambda server, seed: decode_rate(server, seed + 500, 16),
        "1 stream": lambda server, seed: decode_rate(server, seed + 1000, 1),
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        second_host(Path(folder)) as (link, flags),
        serving([*one_core, str(args.ours.resolve())], args) as (one, _),
        serving([*one_core, *MPIRUN, *flags, "-n", "2", f"{args.ours.resolve()}-mpi"], args) as (two, log),
    ):
        print(*re.findall(r"rank \d+ on .*", log), sep="\n")
        rates, sent = defaultdict(list), {}
        for seed in range(args.rounds):
            for name, work in works.items():
                before = link.bytes
                rates[name].append([asyncio.run(work(server, seed)) for server in (one, two)])
                sent[name] = link.bytes - before
        for name, pairs in rates.items():
            alone, together = (statistics.median(side) for side in zip(*pairs, strict=True))
            print(f"{name}: {alone:.1f} and {together:.1f} tokens/s, {summary([b / a for a, b in pairs])};", end=" ")
            print(f"{sent[name]} bytes on the link")


def memory(args: argparse.Namespace) -> None:
    """Each rank's peak, after a prompt and an answer, against the weights that it says it has."""
    for ranks in (2, 3):
        with serving([*MPIRUN, "-n", str(ranks), f"{args.ours.resolve()}-mpi"], args) as (server, log):
            asyncio.run(server.complete(tokens(args.prompt, 1), 32))
            shares = re.findall(r"rank \d+ on .*, ([\d.]+) ([MG])iB of weights", log)
            children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
            for rank, (child, (size, unit)) in enumerate(zip(children, shares, strict=True)):
                peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child}/status").read_text())[0]) / 1024
                share = float(size) * (1024 if unit == "G" else 1)
                print(f"rank {rank} of {ranks}: {peak:.0f} MiB for a share of {share:.0f}, {peak / share - 1:+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("-m", "--model", type=Path, required=True)
    parser.add_argument("--prompt", type=int, default=1024, help="tokens")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("what", choices=["speed", "memory"])
    args = parser.parse_args()
    (speed if args.what == "speed" else memory)(args)


if __name__ == "__main__":
    main()
