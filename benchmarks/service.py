"""Measure `unswayed serve` on loopback with eight clients, and `scan` on a pipe.

python benchmarks/service.py rate MODEL FOLDER...      against `scan` on the same files
python benchmarks/service.py memory MODEL FOLDER...    over 100,000 requests of mixed kinds
python benchmarks/service.py pipe MODEL ROWS.jsonl     `scan -` against `scan ROWS.jsonl`

The clients run on the same cores as the service. Each has one connection, and sends its next
request when it has the answer to the last. Rates are in elapsed time, so the machine must be idle.
"""

import io
import json
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import quote

import psutil
from speed import UNSWAYED, interleaved_medians, measure

N_CLIENTS = 8
N_FILES = 10_000
N_REQUESTS = 100_000
SMALL_BYTES = 32 << 10
MAX_BODY_BYTES = 64 << 20


@contextmanager
def running_service(model):
    """Start the service on a free port, and yield its process and that port."""
    command = [UNSWAYED, "serve", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield psutil.Process(process.pid), int(process.stderr.readline().rpartition(":")[2])
        finally:
            process.terminate()


class Client:
    """The least that speaks HTTP/1.1 to the service, so that it takes little of the cores."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def post(self, name, body, content_type="application/octet-stream"):
        """Return the status and the body of the answer."""
        self.socket.sendall(self._head(name, len(body), content_type) + body)
        return self._answer()

    def post_file(self, path):
        size = path.stat().st_size
        if size <= SMALL_BYTES:
            return self.post(str(path), path.read_bytes())
        self.socket.sendall(
            self._head(str(path), size, "application/octet-stream"), socket.MSG_MORE
        )
        with path.open("rb", buffering=0) as file:
            self.socket.sendfile(file, count=size)
        return self._answer()

    def _head(self, name, size, content_type):
        return (
            f"POST /v1/scan?name={quote(name)} HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Type: {content_type}\r\nContent-Length: {size}\r\n\r\n"
        ).encode()

    def _answer(self):
        received = b""
        while True:
            block = self.socket.recv(1 << 16)
            if not block:
                raise ConnectionError("The service closed the connection.")
            received += block
            head, _, body = received.partition(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head)
            if length and len(body) == int(length[1]):
                return int(head.split()[1]), body


def send_all(port, send, items):
    """Call `send(client, item)` for each item from eight clients, and return the results."""
    numbered = iter(list(enumerate(items)))
    results = [None] * len(items)

    def work(_):
        client = Client(port)
        with client.socket:
            for number, item in numbered:
                results[number] = send(client, item)

    with ThreadPoolExecutor(N_CLIENTS) as threads:
        list(threads.map(work, range(N_CLIENTS)))
    return results


def find_programs(folders, max_bytes):
    from unswayed.extractors.files import find_samples, sniff_file

    warnings.simplefilter("ignore")  # The folders hold other files too.
    files = (file.resolve() for folder in folders for file in find_samples(Path(folder)))
    return [file for file in files if file.stat().st_size <= max_bytes and sniff_file(file)]


def cpu_seconds(process):
    return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children()])


def time_scan(model, files, output):
    """Return the elapsed time and the CPU time of a scan, with its children."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    start = time.perf_counter()
    command = [UNSWAYED, "scan", model, files, "--json"]
    with output.open("wb") as out:
        status = subprocess.run(command, stdout=out, stderr=subprocess.DEVNULL).returncode
    if status not in (0, 3):  # 3 means that some files are unreadable.
        sys.exit(f"This command failed: {command}")
    seconds = time.perf_counter() - start
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compare_rates(title, model, distinct, folder):
    corpus = folder / "files"
    corpus.mkdir(parents=True)
    files = [corpus / f"{number:06}.exe" for number in range(N_FILES)]
    # If there are too many files, they are taken from all over the list.
    for link, file in zip(files, cycle(distinct[:: 1 + len(distinct) // N_FILES])):
        link.symlink_to(file)
    answers = []

    def time_service():
        before = cpu_seconds(service), time.process_time()
        start = time.perf_counter()
        answers[:] = send_all(port, Client.post_file, files)
        seconds = time.perf_counter() - start
        return seconds, cpu_seconds(service) - before[0], time.process_time() - before[1]

    with running_service(model) as (service, port):
        (served, service_cpu, client_cpu), (scanned, scan_cpu), (start, _) = interleaved_medians(
            time_service,
            partial(time_scan, model, corpus, folder / "verdicts"),
            partial(time_scan, model, files[0], folder / "one verdict"),
        )
    verdicts = [verdict for _, body in answers for verdict in json.loads(body)]
    if verdicts != list(map(json.loads, (folder / "verdicts").read_text().splitlines())):
        sys.exit("The service and the scan gave different verdicts.")

    def per_file(seconds):
        return f"{1000 * seconds / N_FILES:.2f} ms"

    kib = statistics.mean(file.stat().st_size for file in files) / 1024
    print(f"{title}: {len(distinct):,} distinct, repeated to make {N_FILES:,}; mean {kib:.0f} KiB")
    print(f"  scan:  {N_FILES / scanned:,.0f} files/s, {per_file(scan_cpu)} of CPU time for each")
    print(
        f"  serve: {N_FILES / served:,.0f} files/s, {per_file(service_cpu)} of CPU time for each, "
        f"and {per_file(client_cpu)} in the clients"
    )
    print(
        f"  The service has {scanned / served:.2f} of the scan's rate, or "
        f"{(scanned - start) / served:.2f} without the {start:.2f} s that a scan takes to start."
    )


def rate(model, *folders):
    with tempfile.TemporaryDirectory() as scratch:
        for title, max_bytes in ("All programs", MAX_BODY_BYTES), ("Small programs", SMALL_BYTES):
            compare_rates(title, model, find_programs(folders, max_bytes), Path(scratch, title))


def mixed_request(programs, archives, client, number):
    """Send a program, an archive, a row with names never seen before, or something faulty."""
    name = f"{number}.bin"
    match number % 10:
        case 0:
            status, _ = client.post(name, archives[number % len(archives)])
        case 1 | 2:
            row = {"features": [f"new.dll:Name{number}x{i}" for i in range(100)]}
            status, _ = client.post(name, json.dumps(row).encode(), "application/x-ndjson")
        case 3:
            status, _ = client.post(name, b'{"key%d": 1}' % number, "application/x-ndjson")
            return status == 400
        case 4:
            status, _ = client.post(name, programs[number % len(programs)][:500])
        case _:
            status, _ = client.post(name, programs[number % len(programs)])
    return status == 200


def zipped(content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.dll", content)
    return stream.getvalue()


def memory(model, *folders):
    programs = [file.read_bytes() for file in islice(find_programs(folders, 256 << 10), 997)]
    send = partial(mixed_request, programs, list(map(zipped, programs)))
    step = N_REQUESTS // 10
    print("requests   service  children (resident MB)")
    with running_service(model) as (service, port):
        for start in range(0, N_REQUESTS, step):
            if not all(send_all(port, send, range(start, start + step))):
                sys.exit("A request got the wrong status.")
            children = sum(child.memory_info().rss for child in service.children())
            print(f"{start + step:8,} {service.memory_info().rss / 1e6:9.1f} {children / 1e6:9.1f}")


def pipe(model, rows):
    piped = 'cat "$2" | "$0" scan "$1" - --json'
    (ours, _), (reference, _) = interleaved_medians(
        lambda: measure("sh", "-c", piped, UNSWAYED, model, rows, cpu=True),
        lambda: measure(UNSWAYED, "scan", model, rows, "--json", cpu=True),
    )
    print(f"Through cat: {ours:.2f} s of CPU time; from the file: {reference:.2f} s")
    command = [UNSWAYED, "scan", model, "-", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    times = []
    with subprocess.Popen(command, **pipes) as scan, Path(rows).open("rb") as lines:
        for line in islice(lines, 2000):
            start = time.perf_counter()
            scan.stdin.write(line)
            scan.stdin.flush()
            scan.stdout.readline()
            times.append(time.perf_counter() - start)
    print(f"A single row is answered in {1000 * statistics.median(times):.2f} ms (the median).")


if __name__ == "__main__":
    benchmarks = {"rate": rate, "memory": memory, "pipe": pipe}
    if len(sys.argv) < 4 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    benchmarks[sys.argv[1]](*sys.argv[2:])
