"""A URL's secrets are never shown."""

import http.server
import traceback

import pytest
from snapshot_cli.main import main

import snapshot
from snapshot._storage.urls import without_credentials
from tests.support import proxy

SECRET = "hunter2hunter2"


@pytest.mark.parametrize("scheme", ["s3", "gs", "https", "HTTPS", "sftp", "zip://a::s3"])
@pytest.mark.parametrize("password", ["ab/cd", "a/b+c/d=", "a@b/c", "a?b", "a?b=c", "a#b", "a:b/c", "a%2Fb"])
def test_a_password_may_hold_anything(scheme, password):
    assert without_credentials(f"at {scheme}://key:{password}@host/a: no") == f"at {scheme}://host/a: no"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:12/ab@bucket/a", "s3://bucket/a"),
        ("s3://key:/ab@bucket/a", "s3://bucket/a"),
        ("https://me:pw@host/a?to=x@y&sig=1", "https://host/a"),
        ("https://host?to=x@y&sig=1", "https://host"),
        ("http://host:9000/icon@2x.png", None),
        ("http://[::1]:9000/icon@2x.png", None),
        ("hf://datasets/org/name@main/a:b@c", None),
        ("zip://a::s3://bucket/icon@2x.zip", None),
        ("s3://arn:aws:s3:eu-west-1:1:accesspoint/name/icon@2x.png", None),
    ],
)
def test_what_is_no_secret_stays(url, shown):
    assert without_credentials(url) == (shown or url)


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    "form",
    ["s3://key:ab/{secret}@bucket/a", "s3://key:{secret}/ab@bucket/a", "http://me:{secret}@{site}/a?sig={secret}"],
)
def test_no_call_or_command_shows_one(form, path, tmp_path, capfd):
    snapshot.save([{"a": 1}], path)
    ds = snapshot.load(path)
    with proxy.serving(Refusing) as site:
        url = form.format(secret=SECRET, site=site.removeprefix("http://"))
        settings = {"endpoint_url": site, "key": "dummy", "secret": "dummy"} if url.startswith("s3") else {}
        options = {"storage_options": settings}
        for call in [
            lambda: snapshot.load(url, **options),
            lambda: snapshot.status(url, **options),
            lambda: snapshot.save([1], url, **options),
            lambda: snapshot.save(snapshot.files(url, format="csv", **options), tmp_path / "out"),
            lambda: snapshot.save(snapshot.files(url.replace("/a", "/{{1..2}}*.csv"), **options), tmp_path / "out"),
            lambda: snapshot.Queue(url, **options),
            lambda: ds.shared("team", state_path=url, **options),
            lambda: ds.export(url, **options),
            lambda: ds.to_parquet(url, **options),
        ]:
            with pytest.raises(snapshot.SnapshotError) as caught:
                call()
            assert SECRET not in "".join(traceback.format_exception(caught.value))
        flags = [f"--storage-option={name}={value}" for name, value in settings.items()]
        for command in (["load", url], ["status", url], ["load", str(path), "-o", url], ["status", str(path), url]):
            assert main([*command, *flags])
            assert SECRET not in "".join(capfd.readouterr()), command
