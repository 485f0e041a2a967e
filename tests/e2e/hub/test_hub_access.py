"""Tokens, proxies, certificates, and a hub that is not to be trusted."""

import base64
import ssl
import subprocess

import pytest

from hub_files import DATA, NAME
from loopback import Server, tunnelling_proxy
from mock_hub import REPO, MockHub, refuse


@pytest.mark.parametrize("source", ["flag", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "login"])
def test_the_token_goes_only_to_the_hub(pull, refusal, mock, cache, tmp_path, source):
    mock.token = "hf_secret"
    assert "is gated" in refusal()
    cache.parents[1].mkdir(parents=True, exist_ok=True)
    (cache.parents[1] / "token").write_bytes(b"hf_secret\r\n" if source == "login" else b"hf_other")
    (tmp_path / "elsewhere").write_text("hf_secret\n")
    flags = ["-hft", mock.token] if source == "flag" else []
    others = {"flag": {"HF_TOKEN": "hf_other"}, "HF_TOKEN_PATH": {source: "~/elsewhere"}, "login": {}}
    variables = others.get(source, {source: mock.token})
    assert "is gated" in refusal(**variables, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert pull(*flags, **variables).read_bytes() == DATA
    assert {request.headers["Authorization"] for request in mock.cdn.requests} == {None}


def test_a_mirror_may_redirect_to_the_hub_but_its_token_stays(pull, mock):
    mirror = Server(lambda request: request.reply(308, headers={"Location": mock.hub.url + request.path}))
    assert pull(HF_ENDPOINT=mirror.url, HF_TOKEN="hf_secret").read_bytes() == DATA
    mirror.stop()
    assert {request.headers["Authorization"] for request in mirror.requests} == {"Bearer hf_secret"}
    assert {request.headers["Authorization"] for request in mock.hub.requests} == {None}


def test_a_renamed_repository_keeps_its_token(pull, mock):
    def answer(request):
        if "acme/old" not in request.path:
            return mock.answer_hub(request)
        return request.reply(307, headers={"Location": request.path.replace("acme/old", REPO)})

    mock.hub.answer, mock.token = answer, "hf_secret"
    assert pull(repo="acme/old", HF_TOKEN=mock.token).read_bytes() == DATA


def test_a_token_cannot_add_a_header(refusal, mock):
    assert "control character" in refusal("-hft", "a\r\nX-Other: b")
    assert mock.hub.requests == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"files": {"../../../Q4_K_M.gguf": DATA}}, "an unsafe file name"),
        ({"files": {"/Q4_K_M.gguf": DATA}}, "an unsafe file name"),
        ({"files": {"\x1b[2JQ4_K_M.gguf": DATA}}, "an unsafe file name"),
        ({"commit": "../" + "a" * 37}, "an unsafe commit name"),
        ({"head": {"X-Linked-Etag": '"../' + "a" * 61 + '"'}}, "no usable hash"),
        ({"head": {"X-Linked-Size": "-1"}}, "no size"),
        ({"head": {"X-Linked-Size": str(10**18)}}, "needs 1000000000001 MB"),
        ({"head": {"Location": ""}}, "a redirect that leads nowhere"),
        ({"head": {"Location": NAME}}, "too many redirects"),
    ],
)
def test_what_the_hub_says_is_checked(refusal, mock, tmp_path, change, message):
    vars(mock).update(change)
    assert message in refusal()
    assert (mock.downloads, list(tmp_path.rglob("*.gguf"))) == ([], [])


def test_a_redirect_to_another_protocol_is_not_followed(refusal, mock):
    mock.head = {"Location": mock.cdn.url.replace("http", "ftp")}
    assert "a redirect that leads nowhere" in refusal()


def test_the_hubs_reason_is_shown_without_its_control_characters(refusal, mock):
    mock.hub.answer = lambda request: refuse(request, 403, "Access to this \x1b[2Jresource is disabled.")
    assert "answered 403 for acme/tiny (Access to this [2Jresource is disabled.)" in refusal()


@pytest.mark.parametrize("endpoint", ["127.0.0.1:{}", "ftp://127.0.0.1:{}", "http://127.0.0.1:{}x"])
def test_a_malformed_endpoint(refusal, mock, endpoint):
    assert "HF_ENDPOINT is not an http or https address" in refusal(HF_ENDPOINT=endpoint.format(mock.hub.server_port))


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_http_through_a_proxy(refusal, mock, variable):
    proxy = Server(lambda request: request.reply(407))
    assert "answered 407" in refusal(**{variable: proxy.url})
    proxy.stop()
    assert [request.path for request in proxy.requests] == [f"{mock.hub.url}/api/models/{REPO}/revision/main"]


@pytest.mark.parametrize("proxy", ["http://me:secret@127.0.0.1:{}x", "gopher://me:secret@127.0.0.1:{}"])
def test_a_malformed_proxy_is_refused_without_its_password(refusal, mock, proxy):
    message = refusal(HTTP_PROXY=proxy.format(mock.hub.server_port))
    assert "is not a proxy's address" in message and "secret" not in message


def test_https_through_a_proxy(pull, refusal, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1,IP:127.0.0.2"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = MockHub({NAME: DATA}, tls=tls)
    with tunnelling_proxy() as proxy:
        variables = {"HF_ENDPOINT": secure.hub.url, "HTTPS_PROXY": proxy.url.replace("//", "//me:p%40ss@")}
        assert "is not trusted" in refusal(**variables)
        assert "cannot read the certificate authorities" in refusal(**variables, SSL_CERT_FILE=tmp_path / "absent")
        assert pull(**variables, SSL_CERT_FILE=certificate).read_bytes() == DATA
        tunnels = len(proxy.requests)
        assert tunnels == 4  # the refused ones, and one for each host
        assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
        assert not any(request.headers["Proxy-Authorization"] for request in secure.hub.requests)
        pull(**variables, SSL_CERT_FILE=certificate, NO_PROXY="localhost, 127.0.0.1")
        assert len(proxy.requests) == tunnels
        proxy.answer = lambda request: request.reply(403, headers={"Connection": "close"})
        assert "127.0.0.1 through the proxy" in refusal(**variables, repo="acme/other")
    secure.stop()
