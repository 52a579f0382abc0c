"""Ranges from S3 come by signed URLs, and by s3fs wherever those fail."""

import http.server
import multiprocessing
import ssl
import subprocess
import sys

import pytest

import snapshot
from snapshot._storage.store import open_store
from tests.support import proxy

DATA = bytes(range(256)) * 8192
NAME = "a b+c%/[1]é"


@pytest.fixture
def through(every_s3):
    """Opens the store behind a proxy, and lists for each range that is asked for whether its URL was signed."""
    open_store(every_s3.url, every_s3.options).put(NAME, [DATA])
    asked, faults = [], {}

    def fault_for(method, path, headers):
        if "Range" not in headers:
            return None
        asked.append(is_signed := "X-Amz-Signature=" in path)
        return faults.get(is_signed)

    with proxy.faulty(every_s3.options["endpoint_url"], fault_for) as endpoint:
        yield (
            lambda **more: open_store(every_s3.url, every_s3.options | {"endpoint_url": endpoint} | more),
            asked,
            faults,
        )


def test_a_range_takes_one_request(through):
    opened, asked, _ = through
    assert bytes(opened().read_range(NAME, 5, 1_500_000)) == DATA[5:1_500_000]
    assert asked == [True]


def test_what_is_missing_or_short_is_no_reason_to_stop(through):
    opened, asked, _ = through
    store, end = opened(), len(DATA)
    assert store.read_range("missing", 0, 9) is None
    assert bytes(store.read_range(NAME, end - 3, end + 9)) == DATA[-3:]
    assert store.read_range(NAME, end + 1, end + 9) == b""
    assert bytes(store.read_range(NAME, 0, 9)) == DATA[:9] and asked[-1]


@pytest.mark.parametrize(("fault", "tries"), [("deny", 1), ("throttle", 3), ("cut reply", 3), ("lost reply", 3)])
def test_s3fs_takes_over_after_a_fault(through, fault, tries):
    opened, asked, faults = through
    store, faults[True] = opened(), fault
    assert [bytes(store.read_range(NAME, n, 99)) for n in range(3)] == [DATA[n:99] for n in range(3)]
    assert (asked.count(True), asked.count(False)) == (tries, 3)


def test_a_refusal_names_its_cause_and_no_signature(through):
    opened, _, faults = through
    faults.update({True: "deny", False: "deny"})
    with pytest.raises(snapshot.StorageError, match="AccessDenied") as caught:
        opened().read_range(NAME, 0, 9)
    assert "X-Amz" not in str(caught.value)


def test_settings_that_only_s3fs_honours_are_left_to_it(through):
    opened, asked, _ = through
    assert bytes(opened(client_kwargs={"verify": False}).read_range(NAME, 0, 9)) == DATA[:9]
    assert asked == [False]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_shares_no_connection_with_its_parent(every_s3):
    store = open_store(every_s3.url, every_s3.options)
    store.put(NAME, [DATA])

    def is_right(start):
        return all(bytes(store.read_range(NAME, n, n + 999)) == DATA[n : n + 999] for n in range(start, start + 30))

    assert is_right(0)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not is_right(100)))
    child.start()
    assert is_right(200)
    child.join()
    assert child.exitcode == 0


def test_over_tls_it_trusts_whom_s3fs_trusts(s3, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=tests"
    command += f" -addext subjectAltName=IP:127.0.0.1 -out {certificate} -keyout {key}"
    subprocess.run(command.split(), check=True, capture_output=True)
    tls, asked = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(certificate, key)

    class Handler(http.server.BaseHTTPRequestHandler):
        def setup(self):
            self.request = tls.wrap_socket(self.request, server_side=True)
            super().setup()

        def do_GET(self):
            asked.append("X-Amz-Signature=" in self.path)
            self.send_response_only(206)
            self.send_header("Content-Range", "bytes 0-8/99")
            self.send_header("Content-Length", "9")
            self.end_headers()
            self.wfile.write(DATA[:9])

    with proxy.serving(Handler) as endpoint:
        options = s3.options | {"endpoint_url": endpoint.replace("http", "https")}
        trusting = open_store(s3.url, options | {"client_kwargs": {"verify": str(certificate)}})
        assert bytes(trusting.read_range("x", 0, 9)) == DATA[:9]
        assert open_store(s3.url, options).backend._ranges.get("tests/x", 0, 9) is None
    assert asked == [True]
